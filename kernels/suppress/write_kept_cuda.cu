// From a bit for each kept rank to the capped, padded rows of the result.
#include "tensord/kernels/for_each.cuh"
#include "tensord/kernels/suppress/paths_cuda.h"
#include "tensord/kernels/warp.cuh"

namespace tensord::kernels {
namespace {

constexpr int kGroupWords = Ranking::kAlignment / kWarp;

struct Output {
  Candidates candidates;
  Rule rule;
  SelectionWriter writer;
  Ranking ranking;
  uint32_t* kept;
  const uint32_t* undecided;
  const Box* boxes;
  int32_t* first_rows;  // For each group of Ranking::kAlignment ranks.
  int32_t* survivors;   // These two for each image.
  uint8_t* class_capped;

  __device__ uint32_t KeptWord(int32_t word) const {
    const uint32_t bits = kept[word];
    return undecided == nullptr || *undecided == 0 ? bits : 0;
  }
  __device__ bool IsKept(int64_t rank) const {
    return (KeptWord(rank / kWarp) >> rank % kWarp & 1) != 0;
  }

  __device__ void Summarize(int image, int32_t count) const {
    writer.Summary(rule, image, candidates.tallies[image], count,
                   rule.max_per_class != kNoCap && class_capped[image] != 0);
    if (undecided == nullptr) candidates.tallies[image].Clear();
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
    const bool present = first + threadIdx.x < runs;
    const int32_t group = image * runs + first + threadIdx.x;
    uint32_t own = 0;
    for (int word = 0; present && word < kGroupWords; ++word) {
      own += __popc(output.KeptWord(group * kGroupWords + word));
    }
    uint32_t total;
    const uint32_t through = BlockInclusiveSum(own, partials, total);
    if (present) output.first_rows[group] = survivors + through - own;
    survivors += total;
  }
  if (threadIdx.x != 0) return;
  output.survivors[image] = survivors;
  output.Summarize(image, survivors);
}

// Up to this width, each warp of WriteRows counts for itself, which spares a launch.
constexpr int32_t kMaxUncounted = 1 << 14;

// Thread `place` of an image has two jobs: it writes the box of rank `place` if that is kept, and
// it writes row `place` if that is padding.
__global__ void __launch_bounds__(Ranking::kAlignment)
    WriteRows(const __grid_constant__ Output output) {
  TakeTurn();
  const int image = blockIdx.y;
  const int32_t width = output.ranking.width;
  const int32_t place = blockIdx.x * Ranking::kAlignment + threadIdx.x;
  const int32_t rank = image * width + Min(place, width - 1);
  const Key key = output.ranking.keys[rank];
  const Box box = output.boxes[rank];
  const uint32_t own = place < width ? output.KeptWord(rank / kWarp) : 0;

  const bool counted = width > kMaxUncounted;
  const int32_t group = rank / Ranking::kAlignment;
  const int32_t first_word = counted ? group * kGroupWords : image * width / kWarp;
  const int32_t words = counted ? kGroupWords : width / kWarp;
  int32_t row = 0;
  int32_t survivors = 0;
#pragma unroll 4
  for (int32_t word = first_word + Lane(); word < first_word + words; word += kWarp) {
    const int count = __popc(output.KeptWord(word));
    survivors += count;
    if (word < rank / kWarp) row += count;
  }
  row = WarpSum(row) + __popc(own & LanesBelow()) + (counted ? output.first_rows[group] : 0);
  survivors = counted ? output.survivors[image] : WarpSum(survivors);

  if (!counted && place == 0) output.Summarize(image, survivors);
  if (place >= survivors && place < output.writer.rows) output.writer.Padding(image, place);
  if ((own >> Lane() & 1) != 0 && row < output.writer.rows) {
    output.writer.Row(output.candidates, image, row, key, box);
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
  if (ranking.width > kMaxUncounted) {
    TD_RETURN_IF_ERROR(LaunchEarly<CountKept>(context, candidates.images, kFullBlock, output));
  }
  const dim3 blocks(CeilDiv(Max(ranking.width, problem.writer.rows), Ranking::kAlignment),
                    candidates.images);
  return LaunchEarly<WriteRows>(context, blocks, Ranking::kAlignment, output);
}

}  // namespace tensord::kernels
