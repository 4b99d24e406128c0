// Suppression by one block per image, in shared memory. Each round selects and sorts the best
// remaining candidates, one per thread. Each chunk of those is decided internally, and then
// suppresses the later boxes that it overlaps. The work stops at the output cap.
#include "tensord/kernels/launch.cuh"
#include "tensord/kernels/suppress/block_select.cuh"
#include "tensord/kernels/suppress/near_boxes.cuh"
#include "tensord/kernels/suppress/paths_cuda.h"
#include "tensord/kernels/suppress/settle.cuh"

namespace tensord::kernels {
namespace {

static_assert(kBlockSuppressors == kFullBlock);

constexpr int kMaxRounds = 16;
// Every round reads all of an image's keys. Past this many, the whole GPU is faster.
constexpr uint32_t kMaxKeysRead = 1 << 22;

struct BlockWork {
  Candidates candidates;
  Rule rule;
  SelectionWriter writer;
};

template <bool kRotated>
struct Shared {
  union {
    KeySelector::Shared selector;
    NearBoxes<kFullBlock, kRotated> near;
    Key suppressors[kFullBlock];  // Passes suppressors' keys to the threads that will hold them.
  };
  Chunk chunk;
  Cells chunk_cells[Chunk::kSize];
  uint32_t unbeaten[Chunk::kWords];
};

// The boxes of one round, or the suppressors from earlier rounds. Thread i holds box i.
template <bool kRotated>
class Round {
 public:
  __device__ Round(Shared<kRotated>& shared, const BlockWork& work, Key key, int count)
      : shared_(shared), work_(work), count_(count) {
    if (threadIdx.x >= count) return;
    const int32_t slot = work.candidates.SlotOf(blockIdx.x, key);
    box_ = work.candidates.boxes[slot];
    own_ = {ShapeOf<kRotated>(box_, slot),
            work.rule.Group(work.candidates.ClassOf(blockIdx.x, key))};
    open_ = true;
  }

  __device__ const Box& box() const { return box_; }

  // Finds the box's grid cells. Each lane's `sample` must be the same in every warp, and in all
  // Rounds that are compared with each other.
  __device__ void Locate(const Box& sample) {
    if (WarpIndex() * kWarp < count_) own_.cells = Grid(work_.rule, kRotated, sample).CellsOf(box_);
  }

  __device__ void Share() const {
    if (WarpIndex() * kWarp < count_) shared_.near.Set(own_);
  }

  // Drops this thread's box if a suppressor in shared memory overlaps it. Whole warps must call it.
  // Lane i passes the mask of `suppressors` for word `first_word + i`.
  __device__ void Face(int first_word, int words, uint32_t suppressors) {
    if (!__any_sync(kAllLanes, open_)) return;
    uint32_t near_words = 0;
#pragma unroll 4
    for (int i = 0; i < words; ++i) {
      const uint32_t near = shared_.near.Near(own_, first_word + i);
      if ((near & __shfl_sync(kAllLanes, suppressors, i)) != 0) near_words |= 1U << i;
    }
    for (; __any_sync(kAllLanes, open_ && near_words != 0); near_words &= near_words - 1) {
      const int i = __ffs(near_words) - 1;
      const uint32_t eligible = __shfl_sync(kAllLanes, suppressors, i);
      if (!open_ || i < 0) continue;
      open_ = shared_.near.template Rivals<true>(test(), own_, first_word + i, eligible) == 0;
    }
  }

  // Gives lane i the kept boxes of the chunk's word i % Chunk::kWords.
  __device__ uint32_t DecideChunk(int first_word) {
    const int word = WarpIndex() - first_word;
    const uint32_t unbeaten = __ballot_sync(kAllLanes, open_);
    if (word >= 0 && word < Chunk::kWords) {
      shared_.chunk_cells[word * kWarp + Lane()] = own_.cells;
      if (Lane() == 0) shared_.unbeaten[word] = unbeaten;
    }
    __syncthreads();
    FindRivalsInChunk(first_word);
    __syncthreads();
    bool beaten = false;
    if (fast() && open_ && word < Chunk::kWords) {
      for (int i = 0; i <= word; ++i) beaten |= shared_.chunk.rivals(word, i) != 0;
    }
    return shared_.chunk.Settle(word, {0, ~unbeaten}, beaten, false).kept;
  }

 private:
  __device__ bool fast() const { return work_.rule.method == Suppression::kFast; }

  __device__ PairTest test() const {
    return {work_.rule, work_.candidates.boxes, work_.candidates.rotated_boxes};
  }

  // The warps take tiles of 32 by 32 pairs in turn. Rotated pairs are slow to test, so spare warps
  // take parts of a tile.
  __device__ void FindRivalsInChunk(int first_word) {
    const int tiles = Triangle((count_ + kWarp - 1) / kWarp - first_word);
    const int shift = kRotated && tiles <= kWarp / 2 ? (tiles <= kWarp / 4 ? 2 : 1) : 0;
    const int part = WarpIndex() & LowBits(shift);
    const uint32_t of_part = LowBits(kWarp >> shift) << part * (kWarp >> shift);
    for (int word = 0, other = WarpIndex() >> shift;; other += kWarp) {
      while (other > word) other -= ++word;
      if (word >= Chunk::kWords || (first_word + word) * kWarp >= count_) return;
      if ((shared_.unbeaten[word] >> Lane() & 1) == 0) continue;
      const Probe<kRotated> probe = shared_.near.ProbeOf(
          (first_word + word) * kWarp + Lane(), shared_.chunk_cells[word * kWarp + Lane()]);
      const uint32_t better = of_part & (other == word ? LanesBelow() : kAllLanes);
      const uint32_t rivals = shared_.near.Rivals(
          test(), probe, first_word + other, fast() ? better : better & shared_.unbeaten[other]);
      shared_.chunk.SetRivals(word, other, part, 1 << shift, rivals);
    }
  }

  Shared<kRotated>& shared_;
  const BlockWork& work_;
  const int count_;
  Box box_ = {};
  Probe<kRotated> own_ = {};
  bool open_ = false;  // The thread has a box, and no earlier chunk has beaten it.
};

// Returns the number of survivors, which may pass the cap by up to one chunk, or -1 if the image is
// too large for one block.
template <bool kRotated>
__device__ int32_t SuppressImage(Shared<kRotated>& shared, const BlockWork& work, uint32_t count) {
  const auto& [candidates, rule, writer] = work;
  const int image = blockIdx.x;
  const bool fast = rule.method == Suppression::kFast;
  const Key* keys = candidates.KeysOf(image);
  KeySelector selector(keys, count, candidates.anchors * candidates.labels);
  int32_t survivors = 0;
  int suppressors = 0;
  Key suppressor = 0;  // Thread i holds suppressor i.
  uint32_t left = Min<uint32_t>(count, rule.max_candidates);
  for (uint32_t number = 1; left > 0; ++number) {
    if (number > kMaxRounds || uint64_t{count} * number > kMaxKeysRead) return -1;
    const Key sampled = keys[Lane() * count / kWarp];
    uint32_t taken;
    const Key key = selector.Next(shared.selector, left, taken);
    taken = Min(taken, left);
    left -= taken;
    const Box sample = candidates.boxes[candidates.SlotOf(image, sampled)];
    Round<kRotated> round(shared, work, key, taken);
    round.Locate(sample);
    __syncthreads();
    if (suppressors > 0) {
      Round<kRotated> earlier(shared, work, suppressor, suppressors);
      earlier.Locate(sample);
      earlier.Share();
      __syncthreads();
      round.Face(0, CeilDiv(suppressors, kWarp), LowBits(suppressors - Lane() * kWarp));
      __syncthreads();
    }
    round.Share();

    int32_t row = -1;
    for (int first_word = 0;; first_word += Chunk::kWords) {
      const uint32_t kept = round.DecideChunk(first_word);
      const int word = WarpIndex() - first_word;
      const uint32_t kept_here = __shfl_sync(kAllLanes, kept, word);
      const int before = WarpSum(Lane() < word ? __popc(kept) : 0);
      if (word >= 0 && word < Chunk::kWords && (kept_here >> Lane() & 1) != 0) {
        row = survivors + before + __popc(kept_here & LanesBelow());
      }
      survivors += WarpSum(Lane() < Chunk::kWords ? __popc(kept) : 0);
      if (survivors > writer.rows || (first_word + Chunk::kWords) * kWarp >= taken) break;
      if (word >= Chunk::kWords) round.Face(first_word, Chunk::kWords, fast ? kAllLanes : kept);
    }
    if (row >= 0 && row < writer.rows) writer.Row(candidates, image, row, key, round.box());
    if (survivors > writer.rows || left == 0) break;

    const int before = suppressors;
    suppressors = fast ? suppressors + taken : survivors;
    if (suppressors > kBlockSuppressors) return -1;
    const int place = fast && threadIdx.x < taken ? before + threadIdx.x : row;
    if (place >= 0) shared.suppressors[place] = key;
    __syncthreads();
    if (threadIdx.x >= before) suppressor = shared.suppressors[threadIdx.x];
    __syncthreads();
  }
  return survivors;
}

template <bool kRotated>
__global__ void __launch_bounds__(kFullBlock, 1)
    BlockSuppressionKernel(const __grid_constant__ BlockWork work, PhaseReport* report,
                           bool only_count) {
  __shared__ Shared<kRotated> shared;
  const auto& [candidates, rule, writer] = work;
  const int image = blockIdx.x;
  // Write the padding while the scan, which does not touch the result, may still run. Start from
  // the last thread, since the first warps have other work.
  for (int32_t row = kFullBlock - 1 - threadIdx.x; row < writer.rows && !only_count;
       row += kFullBlock) {
    writer.Padding(image, row);
  }
  AwaitPreviousKernel();
  Tally& tally = candidates.tallies[image];
  const uint32_t count = tally.candidates;
  // Copied now, since a load after the last barrier would lengthen the kernel.
  __shared__ Tally scanned;
  if (threadIdx.x == kFullBlock - 1) scanned.CopyFrom(tally);
  const bool complete = count <= static_cast<uint32_t>(candidates.capacity);
  const int32_t survivors = complete && !only_count ? SuppressImage(shared, work, count) : -1;
  __syncthreads();
  if (threadIdx.x != 0) return;
  tally.Clear();
  if (survivors >= 0) {
    writer.Summary(rule, image, scanned, survivors, false);
  } else {
    report->unfinished = 1;
  }
  __threadfence_system();
  report->candidates[image] = count + scanned.capped;
}

template <bool kRotated>
absl::Status LaunchBlocks(Context& context, const BlockWork& work, bool only_count) {
  return LaunchEarly<BlockSuppressionKernel<kRotated>>(context, work.candidates.images, kFullBlock,
                                                       work, &context.report(), only_count);
}

}  // namespace

absl::Status LaunchBlockSuppression(Context& context, const SuppressProblem& problem,
                                    const Candidates& candidates, bool only_count) {
  const auto launch = candidates.rotated ? LaunchBlocks<true> : LaunchBlocks<false>;
  return launch(context, {candidates, problem.rule, problem.writer}, only_count);
}

}  // namespace tensord::kernels
