// Suppression by one block per image, in shared memory. Each round selects and sorts the best
// candidates that remain; each chunk of a round is tested against the boxes kept so far, then
// against itself. The work stops at the output cap.
#include "tensord/kernels/cuda_status.h"
#include "tensord/kernels/suppress/block_select.cuh"
#include "tensord/kernels/suppress/pair_tests.cuh"
#include "tensord/kernels/suppress/paths_cuda.h"

namespace tensord::kernels {
namespace {

constexpr int kChunk = 256;
constexpr int kChunkWords = kChunk / kWarp;
constexpr int kMaxRounds = 16;
// Every round reads all of an image's keys. Past this many, the whole GPU is faster.
constexpr uint32_t kMaxKeysRead = 1 << 22;

struct Shared {
  SharedBoxes<kBlockSuppressors> suppressors;
  union {
    KeySelector::Shared selector;
    struct {
      SharedBoxes<kChunk> chunk;
      uint32_t rivals[kChunkWords][kChunk];
    };
  };
  uint32_t beaten[kChunkWords];  // By a box of an earlier chunk.
  uint32_t kept[kChunkWords];
};

// The bits set among the first `count` of a chunk's mask. `count` must be uniform in the warp.
__device__ int CountBits(const uint32_t (&mask)[kChunkWords], int count) {
  const int own = count - Lane() * kWarp;
  return WarpSum(own > 0 ? __popc(mask[Lane()] & __funnelshift_lc(~0U, 0, own)) : 0);
}

// The rivals, among 32 `others`, of the chunk's box `own`.
template <typename Others>
__device__ uint32_t Rivals(const Shared& shared, const Rule& rule, int own, const Others& others,
                           int word, uint32_t eligible) {
  return FindRivals<false>(rule, shared.chunk, own, others, word, eligible, [&](int i) {
    return rule.Overlap(others.boxes[i], shared.chunk.boxes[own]) >= rule.min_overlap;
  });
}

// Fills `shared.beaten` for the first `size` boxes of the chunk.
__device__ void TestAgainstSuppressors(Shared& shared, const Rule& rule, int size,
                                       int suppressors) {
  // Here and below, the warps take tiles of 32 by 32 pairs in turn.
  const int words = (size + kWarp - 1) / kWarp;
  for (int tile = WarpIndex(); tile / words * kWarp < suppressors; tile += kWarp) {
    const int own = tile % words * kWarp + Lane();
    const int word = tile / words;
    const uint32_t eligible = __funnelshift_lc(~0U, 0, suppressors - word * kWarp);
    const uint32_t beaten = __ballot_sync(
        kAllLanes,
        own < size && Rivals(shared, rule, own, shared.suppressors, word, eligible) != 0);
    if (Lane() == 0) atomicOr(&shared.beaten[own / kWarp], beaten);
  }
  __syncthreads();
}

// Fills `shared.kept` for the first `size` boxes of the chunk. Only with fast suppression does the
// chunk still hold the boxes that `shared.beaten` marks.
__device__ void SettleChunk(Shared& shared, const Rule& rule, int size) {
  for (int own_word = 0, word = WarpIndex();; word += kWarp) {
    while (word > own_word) word -= ++own_word;
    const int own = own_word * kWarp + Lane();
    if (own >= size) break;
    shared.rivals[word][own] =
        Rivals(shared, rule, own, shared.chunk, word, word == own_word ? LanesBelow() : kAllLanes);
  }
  __syncthreads();

  const bool fast = rule.method == Suppression::kFast;
  if (WarpIndex() == 0) {
    uint32_t kept[kChunkWords];
#pragma unroll
    for (int word = 0; word < kChunkWords; ++word) {
      if (word * kWarp >= size) break;
      const int own = word * kWarp + Lane();
      const uint32_t rivals = own < size ? shared.rivals[word][own] : 0;
      uint32_t losses = fast ? rivals | (shared.beaten[word] >> Lane() & 1) : 0;
#pragma unroll
      for (int earlier = 0; earlier < word; ++earlier) {
        losses |= shared.rivals[earlier][own] & (fast ? kAllLanes : kept[earlier]);
      }
      const uint32_t dropped = __ballot_sync(kAllLanes, losses != 0 || own >= size);
      kept[word] = SettleWarp({0, dropped}, rivals, false).kept;
      if (Lane() == 0) shared.kept[word] = kept[word];
    }
  }
  __syncthreads();
}

// How far one image has come.
struct Progress {
  int32_t survivors = 0;
  int suppressors = 0;
};

// Decides the `size` candidates that the threads from `first` on hold. Returns the row of this
// thread's, if it is one of them and is kept, and otherwise -1.
__device__ int32_t DecideChunk(Shared& shared, const Rule& rule, int first, int size,
                               const Box& box, int32_t group, Progress& progress) {
  const bool fast = rule.method == Suppression::kFast;
  int own = static_cast<int>(threadIdx.x) - first;  // Its place in the chunk.
  bool present = own >= 0 && own < size;
  __syncthreads();
  if (present) shared.chunk.Set(own, rule, box, group);
  if (threadIdx.x < kChunkWords) shared.beaten[threadIdx.x] = 0;
  __syncthreads();

  if (progress.suppressors > 0) TestAgainstSuppressors(shared, rule, size, progress.suppressors);
  if (progress.suppressors > 0 && !fast) {
    // Closing the gaps that the beaten leave shrinks the triangle of tests that follows.
    const int gaps = CountBits(shared.beaten, Clamp(own - Lane(), 0, size));
    if (present) {
      const uint32_t beaten = shared.beaten[own / kWarp];
      present = (beaten >> Lane() & 1) == 0;
      own -= gaps + __popc(beaten & LanesBelow());
    }
    if (present) shared.chunk.Set(own, rule, box, group);
    size -= CountBits(shared.beaten, size);
    __syncthreads();
  }
  SettleChunk(shared, rule, size);

  int32_t row = -1;
  if (present && (shared.kept[own / kWarp] >> own % kWarp & 1) != 0) {
    row = progress.survivors + __popc(shared.kept[own / kWarp] & ((1U << own % kWarp) - 1));
    for (int word = 0; word < own / kWarp; ++word) row += __popc(shared.kept[word]);
  }
  const int place = fast && present ? progress.suppressors + own : row;
  if (place >= 0 && place < kBlockSuppressors) shared.suppressors.Set(place, rule, box, group);
  const int kept = CountBits(shared.kept, size);
  progress.survivors += kept;
  progress.suppressors += fast ? size : kept;
  return row;
}

// Returns the survivors, at most one chunk past the cap, or -1 if the image is too much.
__device__ int32_t SuppressImage(Shared& shared, const Candidates& candidates, const Rule& rule,
                                 const SelectionWriter& writer, int image, uint32_t count) {
  KeySelector selector(candidates.KeysOf(image), count, candidates.anchors * candidates.labels);
  Progress progress;
  const auto full = [&] { return progress.survivors > writer.rows; };
  uint32_t left = Min<uint32_t>(count, rule.max_candidates);
  for (uint32_t round = 1; left > 0 && !full(); ++round) {
    if (round > kMaxRounds || uint64_t{count} * round > kMaxKeysRead) return -1;
    uint32_t taken;
    const Key key = selector.Next(shared.selector, left, taken);
    taken = Min(taken, left);
    left -= taken;
    Box box = {};
    int32_t group = 0;
    if (threadIdx.x < taken) {
      box = candidates.boxes[candidates.SlotOf(image, key)];
      group = rule.Group(candidates.ClassOf(image, key));
    }
    int32_t row = -1;
    for (int first = 0; first < taken && !full(); first += kChunk) {
      if (progress.suppressors > kBlockSuppressors) return -1;
      const int size = Min<int>(kChunk, taken - first);
      row = Max(row, DecideChunk(shared, rule, first, size, box, group, progress));
    }
    if (row >= 0 && row < writer.rows) writer.Row(candidates, image, row, key, box);
  }
  return progress.survivors;
}

__global__ void __launch_bounds__(kFullBlock, 1)
    BlockSuppressionKernel(const __grid_constant__ Candidates candidates,
                           const __grid_constant__ Rule rule,
                           const __grid_constant__ SelectionWriter writer, StepReport* report,
                           bool only_count) {
  __shared__ Shared shared;
  const int image = blockIdx.x;
  AwaitPreviousKernel();
  const Tally tally = {candidates.tallies[image].candidates, candidates.tallies[image].invalid};
  const bool complete = tally.candidates <= static_cast<uint32_t>(candidates.capacity);
  const int32_t survivors = complete && !only_count ? SuppressImage(shared, candidates, rule,
                                                                    writer, image, tally.candidates)
                                                    : -1;
  for (int32_t row = survivors + threadIdx.x; survivors >= 0 && row < writer.rows;
       row += kFullBlock) {
    writer.Padding(image, row);
  }
  __syncthreads();
  if (threadIdx.x != 0) return;
  candidates.tallies[image].candidates = candidates.tallies[image].invalid = 0;
  report->candidates[image] = tally.candidates;
  if (survivors >= 0) {
    writer.Summary(rule, image, tally, survivors, false);
  } else {
    report->unfinished = 1;
  }
}

}  // namespace

absl::Status LaunchBlockSuppression(Context& context, const SuppressProblem& problem,
                                    const Candidates& candidates, bool only_count) {
  return CudaStatus(LaunchEarly<BlockSuppressionKernel>(
      candidates.images, kFullBlock, context.stream(), candidates, problem.rule, problem.writer,
      &context.report(), only_count));
}

}  // namespace tensord::kernels
