// From a bit for each kept rank to the capped, padded rows of the result.
#include "tensord/kernels/for_each.cuh"
#include "tensord/kernels/suppress/paths_cuda.h"
#include "tensord/kernels/warp.cuh"

namespace tensord::kernels {
namespace {

constexpr int kRunWords = Ranking::kAlignment / kWarp;

struct Output {
  Candidates candidates;
  Rule rule;
  SelectionWriter writer;
  Ranking ranking;
  uint32_t* kept;
  const uint32_t* undecided;
  const Box* boxes;
  int32_t* first_rows;  // For each run of Ranking::kAlignment ranks.
  int32_t* survivors;   // These two for each image.
  uint8_t* class_capped;

  __device__ bool IsKept(int64_t rank) const {
    return *undecided == 0 && (kept[rank / kWarp] >> rank % kWarp & 1) != 0;
  }
};

// Orders the kept ranks by class, then rank, and so by image. The other ranks come last.
struct MakeClassKey {
  Output output;
  uint64_t* keys;

  __device__ void operator()(int64_t rank) const {
    const int image = rank / output.ranking.width;
    keys[rank] = ~uint64_t{0};
    if (!output.IsKept(rank)) return;
    const uint32_t class_id = output.candidates.ClassOf(image, output.ranking.keys[rank]);
    keys[rank] = uint64_t{class_id} << 32 | rank;
  }
};

// A box is over the cap if the one `max_per_class` places before it has its class and image.
struct DropOverCap {
  Output output;
  const uint64_t* sorted;

  __device__ void operator()(int64_t i) const {
    const uint64_t own = sorted[i];
    if (own == ~uint64_t{0} || i < output.rule.max_per_class) return;
    const uint64_t earlier = sorted[i - output.rule.max_per_class];
    const auto rank = static_cast<uint32_t>(own);
    const uint32_t image = rank / output.ranking.width;
    if (earlier >> 32 != own >> 32 ||
        static_cast<uint32_t>(earlier) / output.ranking.width != image) {
      return;
    }
    atomicAnd(&output.kept[rank / kWarp], ~(1U << rank % kWarp));
    output.class_capped[image] = 1;
  }
};

// One block per image.
__global__ void __launch_bounds__(kFullBlock) CountKept(const __grid_constant__ Output output) {
  __shared__ uint32_t partials[kWarp];
  TakeTurn();
  const int image = blockIdx.x;
  const int32_t runs = output.ranking.width / Ranking::kAlignment;
  int32_t survivors = 0;
  for (int32_t first = 0; first < runs; first += kFullBlock) {
    const bool present = first + threadIdx.x < runs && *output.undecided == 0;
    const int32_t run = image * runs + first + threadIdx.x;
    uint32_t own = 0;
    for (int word = 0; present && word < kRunWords; ++word) {
      own += __popc(output.kept[run * kRunWords + word]);
    }
    uint32_t total;
    const uint32_t through = BlockInclusiveSum(own, partials, total);
    if (present) output.first_rows[run] = survivors + through - own;
    survivors += total;
  }
  if (threadIdx.x != 0) return;
  output.survivors[image] = survivors;
  output.writer.Summary(output.rule, image, output.candidates.tallies[image], survivors,
                        output.rule.max_per_class != kNoCap && output.class_capped[image] != 0);
}

// Thread `place` of an image writes the row of that rank, if kept, and row `place`, if padding.
__global__ void __launch_bounds__(Ranking::kAlignment)
    WriteRows(const __grid_constant__ Output output) {
  TakeTurn();
  const int image = blockIdx.y;
  const int32_t place = blockIdx.x * Ranking::kAlignment + threadIdx.x;
  if (place >= output.survivors[image] && place < output.writer.rows) {
    output.writer.Padding(image, place);
  }
  if (place >= output.ranking.width) return;
  const int32_t rank = image * output.ranking.width + place;
  if (!output.IsKept(rank)) return;
  const int32_t run = rank / Ranking::kAlignment;
  int32_t row = output.first_rows[run] + __popc(output.kept[rank / kWarp] & LanesBelow());
  for (int word = 0; word < WarpIndex(); ++word) row += __popc(output.kept[run * kRunWords + word]);
  if (row < output.writer.rows) {
    output.writer.Row(output.candidates, image, row, output.ranking.keys[rank], output.boxes[rank]);
  }
}

absl::Status CapClasses(Context& context, const Output& output) {
  const int32_t total = output.ranking.total;
  uint64_t* keys = nullptr;
  uint64_t* sorted = nullptr;
  Scratch scratch;
  TD_RETURN_IF_ERROR(scratch.Add(keys, total).Add(sorted, total).Allocate(context));
  TD_RETURN_IF_ERROR(CudaStatus(
      cudaMemsetAsync(output.class_capped, 0, output.candidates.images, context.stream())));
  TD_RETURN_IF_ERROR(ForEachCuda(context, total, MakeClassKey{output, keys}));
  TD_RETURN_IF_ERROR(SortKeys(context, keys, sorted, total, 32, 64));
  return ForEachCuda(context, total, DropOverCap{output, sorted});
}

}  // namespace

absl::Status WriteKept(Context& context, const SuppressProblem& problem,
                       const Candidates& candidates, const Ranking& ranking, uint32_t* kept,
                       const uint32_t* undecided, const Box* boxes) {
  Output output = {candidates, problem.rule, problem.writer, ranking, kept, undecided, boxes};
  Scratch scratch;
  TD_RETURN_IF_ERROR(scratch.Add(output.first_rows, ranking.total / Ranking::kAlignment)
                         .Add(output.survivors, candidates.images)
                         .Add(output.class_capped, candidates.images)
                         .Allocate(context));
  if (problem.rule.max_per_class != kNoCap) TD_RETURN_IF_ERROR(CapClasses(context, output));
  TD_RETURN_IF_ERROR(LaunchEarly<CountKept>(context, candidates.images, kFullBlock, output));
  const dim3 blocks(CeilDiv(Max(ranking.width, problem.writer.rows), Ranking::kAlignment),
                    candidates.images);
  return LaunchEarly<WriteRows>(context, blocks, Ranking::kAlignment, output);
}

}  // namespace tensord::kernels
