// Suppression by one block per image, in shared memory. Each round selects and sorts the best
// candidates that remain; each chunk of a round is tested against the boxes kept so far, then
// against itself. The work stops at the output cap.
#include "tensord/kernels/cuda_status.h"
#include "tensord/kernels/suppress/pair_tests.cuh"
#include "tensord/kernels/suppress/paths_cuda.h"

namespace tensord::kernels {
namespace {

constexpr int kChunk = 256;
constexpr int kChunkWords = kChunk / kWarp;
constexpr int kHelpers = kFullBlock / kChunk;  // Threads that share one candidate's tests.
constexpr int kBinBits = 10;                   // One bin a thread.
constexpr int kMaxRounds = 12;
// Every round reads all of an image's keys. Past this many, the whole GPU is faster.
constexpr uint32_t kMaxKeysRead = 1 << 22;

struct Shared {
  // The suppressors so far, followed by room for the 32-wide tests to read past their end.
  Box boxes[kBlockSuppressors + kWarp];
  alignas(16) int32_t groups[kBlockSuppressors + kWarp];
  union {
    Key sort[2][kFullBlock];
    uint32_t bins[kFullBlock];
    struct {
      Box boxes[kChunk];
      alignas(16) int32_t groups[kChunk];
      uint32_t rivals[kChunkWords][kChunk];
    } chunk;
  };
  uint32_t beaten[kChunkWords];  // By a box of an earlier chunk.
  uint32_t kept[kChunkWords];
  uint64_t wide_partials[kWarp];
  uint32_t partials[kWarp];
  uint32_t cut_bin, cut_above, gathered;
};

// Calls `visit` for each key, with several loads in flight.
template <typename Visit>
__device__ void ForEachKey(const Key* keys, uint32_t count, Visit visit) {
  constexpr int kLoads = 6;
  for (uint32_t first = threadIdx.x; first < count; first += kLoads * kFullBlock) {
    Key loaded[kLoads];
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      loaded[i] = first + i * kFullBlock < count ? keys[first + i * kFullBlock] : 0;
    }
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      if (loaded[i] != 0) visit(loaded[i]);
    }
  }
}

// A bound such that from `least` to `most` of the keys lie in [bound, high]. More than `most` keys
// are at or below `high`. Each pass makes a histogram of a narrower range; one usually suffices.
__device__ Key FindBound(Shared& shared, const Key* keys, uint32_t count, Key high, uint32_t least,
                         uint32_t most) {
  Key largest = 0;
  Key smallest = ~Key{0};
  ForEachKey(keys, count, [&](Key key) {
    if (key <= high) largest = Max(largest, key);
    smallest = Min(smallest, key);
  });
  high = BlockMax(largest, shared.wide_partials);
  Key low = ~BlockMax(~smallest, shared.wide_partials);
  for (uint32_t taken = 0;;) {
    const int shift = Max(64 - __clzll(high - low) - kBinBits, 0);
    shared.bins[threadIdx.x] = 0;
    __syncthreads();
    ForEachKey(keys, count, [&](Key key) {
      if (key >= low && key <= high) atomicAdd(&shared.bins[(high - key) >> shift], 1);
    });
    __syncthreads();
    const uint32_t own = shared.bins[threadIdx.x];
    uint32_t total;
    const uint32_t through = taken + BlockInclusiveSum(own, shared.partials, total);
    if (through > most && through - own <= most) {
      shared.cut_bin = threadIdx.x;
      shared.cut_above = through - own;
    }
    __syncthreads();
    taken = shared.cut_above;
    high -= Key{shared.cut_bin} << shift;
    if (taken >= least) return high + 1;
    const Key bin_span = (Key{1} << shift) - 1;
    if (high - low > bin_span) low = high - bin_span;
  }
}

// Gives each of the first `taken` threads one of the best keys at or below `high`, in order, and
// lowers `high` past them. `left` keys are at or below `high`, of which `wanted` matter.
__device__ Key TakeRound(Shared& shared, const Key* keys, uint32_t count, uint32_t left,
                         uint32_t wanted, Key& high, uint32_t& taken) {
  Key key = 0;
  if (count <= kFullBlock) {
    taken = count;
    if (threadIdx.x < count) key = keys[threadIdx.x];
  } else {
    const uint32_t most = Min<uint32_t>(Min<uint32_t>(wanted, kFullBlock) * 2, kFullBlock);
    const Key bound = left <= most ? 0 : FindBound(shared, keys, count, high, most / 2, most);
    if (threadIdx.x == 0) shared.gathered = 0;
    __syncthreads();
    ForEachKey(keys, count, [&](Key other) {
      if (other >= bound && other <= high) shared.sort[0][atomicAdd(&shared.gathered, 1)] = other;
    });
    __syncthreads();
    taken = shared.gathered;
    if (threadIdx.x < taken) key = shared.sort[0][threadIdx.x];
    high = bound - 1;
  }
  return ~BlockSort(~key, taken, shared.sort);
}

// Fills `shared.kept` for the first `size` boxes of `shared.chunk`.
__device__ void DecideChunk(Shared& shared, const Rule& rule, int size, int suppressors) {
  const int candidate = threadIdx.x % kChunk;
  const int helper = threadIdx.x / kChunk;
  const int own_word = candidate / kWarp;
  const bool present = candidate < size;
  const Box box = shared.chunk.boxes[candidate];
  const int32_t group = shared.chunk.groups[candidate];
  const auto overlapping = [&](const Box* boxes, const int32_t* groups, uint32_t eligible) {
    return FilterBits(NearbyMask(rule, box, group, boxes, groups) & eligible,
                      [&](int i) { return rule.Overlap(boxes[i], box) >= rule.min_overlap; });
  };

  if (suppressors > 0) {
    bool beaten = false;
    for (int first = helper * kWarp; present && !beaten && first < suppressors;
         first += kHelpers * kWarp) {
      const uint32_t eligible = __funnelshift_lc(~0U, 0, suppressors - first);
      beaten = overlapping(shared.boxes + first, shared.groups + first, eligible) != 0;
    }
    const uint32_t beaten_lanes = __ballot_sync(kAllLanes, beaten);
    if (Lane() == 0) atomicOr(&shared.beaten[own_word], beaten_lanes);
    __syncthreads();
  }

  const bool fast = rule.method == Suppression::kFast;
  const bool open = present && (shared.beaten[own_word] >> Lane() & 1) == 0;
  for (int word = helper; word <= own_word; word += kHelpers) {
    const uint32_t eligible =
        (word == own_word ? LanesBelow() : ~0U) & (fast ? ~0U : ~shared.beaten[word]);
    shared.chunk.rivals[word][candidate] =
        open ? overlapping(shared.chunk.boxes + word * kWarp, shared.chunk.groups + word * kWarp,
                           eligible)
             : 0;
  }
  __syncthreads();

  if (WarpIndex() == 0) {
    uint32_t kept[kChunkWords] = {};
#pragma unroll
    for (int word = 0; word < kChunkWords; ++word) {
      if (word * kWarp >= size) break;
      const int own = word * kWarp + Lane();
      const uint32_t rivals = shared.chunk.rivals[word][own];
      uint32_t losses = fast ? rivals : 0;
#pragma unroll
      for (int earlier = 0; earlier < word; ++earlier) {
        losses |= shared.chunk.rivals[earlier][own] & (fast ? ~0U : kept[earlier]);
      }
      const uint32_t dropped =
          shared.beaten[word] | __ballot_sync(kAllLanes, losses != 0 || own >= size);
      kept[word] = SettleWarp({0, dropped}, rivals, false).kept;
    }
    if (Lane() == 0) {
#pragma unroll
      for (int word = 0; word < kChunkWords; ++word) shared.kept[word] = kept[word];
    }
  }
  __syncthreads();
}

// Returns the survivors, at most one chunk past the cap, or -1 if the image is too much.
__device__ int32_t SuppressImage(Shared& shared, const Candidates& candidates, const Rule& rule,
                                 const SelectionWriter& writer, int image, uint32_t count) {
  const uint32_t eligible = Min<uint32_t>(count, rule.max_candidates);
  int32_t survivors = 0;
  int suppressors = 0;
  Key high = ~Key{0};
  for (uint32_t seen = 0, round = 1; seen < eligible; ++round) {
    if (round > kMaxRounds || count > kMaxKeysRead / round) return -1;
    uint32_t taken;
    const Key key = TakeRound(shared, candidates.KeysOf(image), count, count - seen,
                              eligible - seen, high, taken);
    taken = Min(taken, eligible - seen);
    seen += taken;
    Box box = {};
    int32_t group = 0;
    if (threadIdx.x < taken) {
      box = candidates.boxes[candidates.SlotOf(image, key)];
      group = rule.Group(candidates.ClassOf(image, key));
    }

    for (int first = 0; first < taken; first += kChunk) {
      if (suppressors > kBlockSuppressors) return -1;
      const int size = Min<int>(kChunk, taken - first);
      const int own = static_cast<int>(threadIdx.x) - first;
      __syncthreads();
      if (own >= 0 && own < kChunk) {
        shared.chunk.boxes[own] = box;
        shared.chunk.groups[own] = group;
      }
      if (threadIdx.x < kChunkWords) shared.beaten[threadIdx.x] = 0;
      __syncthreads();
      DecideChunk(shared, rule, size, suppressors);

      int kept_here = 0;
      int kept_before = 0;
#pragma unroll
      for (int word = 0; word < kChunkWords; ++word) {
        kept_here += __popc(shared.kept[word]);
        kept_before +=
            __popc(shared.kept[word] & __funnelshift_lc(~0U, 0, Max(own - word * kWarp, 0)));
      }
      const bool fast = rule.method == Suppression::kFast;
      if (own >= 0 && own < size) {
        const bool kept = (shared.kept[own / kWarp] >> Lane() & 1) != 0;
        const int32_t row = survivors + kept_before;
        if (kept && row < writer.rows) writer.Row(candidates, image, row, key, box);
        const int place = fast ? suppressors + own : row;
        if ((kept || fast) && place < kBlockSuppressors) {
          shared.boxes[place] = box;
          shared.groups[place] = group;
        }
      }
      survivors += kept_here;
      suppressors += fast ? size : kept_here;
      if (survivors > writer.rows) return survivors;
    }
  }
  return survivors;
}

__global__ void __launch_bounds__(kFullBlock)
    BlockSuppressionKernel(const __grid_constant__ Candidates candidates,
                           const __grid_constant__ Rule rule,
                           const __grid_constant__ SelectionWriter writer, StepReport* report,
                           bool only_count) {
  __shared__ Shared shared;
  const int image = blockIdx.x;
  AwaitPreviousKernel();
  const Tally tally = candidates.tallies[image];
  const bool complete = tally.candidates <= static_cast<uint32_t>(candidates.capacity);
  const int32_t survivors = complete && !only_count ? SuppressImage(shared, candidates, rule,
                                                                    writer, image, tally.candidates)
                                                    : -1;
  if (survivors >= 0) {
    for (int32_t row = survivors + threadIdx.x; row < writer.rows; row += kFullBlock) {
      writer.Padding(image, row);
    }
  }
  __syncthreads();
  if (threadIdx.x != 0) return;
  candidates.tallies[image] = {};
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
