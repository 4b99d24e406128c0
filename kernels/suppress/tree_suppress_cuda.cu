// Exact suppression on the whole GPU, in linear memory.
//
// A box's rivals are the better boxes that overlap it. It is dropped once a rival is kept, and kept
// once all are dropped. First every box lists a few leaves that hold rivals. Then blocks of
// consecutive ranks, started in order, poll those leaves and publish their own verdicts. Rivals
// within a block are settled in shared memory, which keeps long chains fast. A box with more
// rivals than its list holds searches again when the list runs out, and by then can go straight
// to the kept boxes, which keeps piles fast. foresight.cuh speeds up chains that cross many blocks.
#include "tensord/kernels/launch.cuh"
#include "tensord/kernels/suppress/box_tree.cuh"
#include "tensord/kernels/suppress/foresight.cuh"
#include "tensord/kernels/suppress/near_boxes.cuh"
#include "tensord/kernels/suppress/settle.cuh"

namespace tensord::kernels {
namespace {

constexpr int kRanksPerBlock = Chunk::kSize;
static_assert(kRanksPerBlock == Ranking::kAlignment);
constexpr int kListed = 8;
constexpr int kSearchesBetweenVerdicts = 2;
constexpr int kFirstSearchLeaves = 64;  // Bounds the first kernel, which cannot be interrupted.

struct alignas(8) LeafRivals {
  int32_t leaf;
  uint32_t boxes;
};

struct alignas(2) ListState {
  uint8_t size;
  bool complete;  // No rival is missing, other than dropped ones.
};

struct Control {
  uint32_t next_block;
  uint32_t stop;
  uint32_t finished_blocks;
};

struct TreeWork {
  BoxTree tree;
  Rule rule;
  LeafRivals* lists;  // [ranks, kListed]
  ListState* list_states;
  Control* control;
  uint32_t* kept;  // A bit a rank.
};

__device__ int32_t BlockStart(int32_t rank) { return rank / kRanksPerBlock * kRanksPerBlock; }

// One warp per box, in the tree's order so that neighbours share cached nodes.
template <bool kRotated>
__global__ void __launch_bounds__(256) ListRivals(const __grid_constant__ TreeWork work) {
  TakeTurn();
  const int32_t position = blockIdx.x * (256 / kWarp) + WarpIndex();
  if (position == 0 && Lane() == 0) *work.control = {};
  const LeafEntry own = work.tree.entries[position];
  if (own.rank == kNoRank) return;
  const int room = work.rule.method == Suppression::kFast ? 1 : kListed;
  ListState state = {0, true};
  LeafRivals listed = {};  // Lane i holds entry i.
  int leaves = 0;
  RivalSearch<kRotated>(work.tree, work.rule, own.rank, work.tree.boxes[position], own.group,
                        BlockStart(own.rank))
      .Run([](int, int32_t) { return kAllLanes; },
           [&](int32_t leaf, uint32_t rivals) {
             if (rivals != 0 && Lane() == state.size++) listed = {leaf, rivals};
             state.complete = state.size < room && ++leaves < kFirstSearchLeaves;
             return state.complete;
           });
  if (Lane() < state.size) work.lists[int64_t{own.rank} * kListed + Lane()] = listed;
  if (Lane() == 0) work.list_states[own.rank] = state;
}

// Returns the position of a rival that beats the box. Failing that, it lists afresh the rivals that
// are not dropped, and returns -1.
template <bool kRotated>
__device__ int32_t SearchAgain(const TreeWork& work, int32_t rank, ListState& state) {
  const Box box = work.tree.ranking.boxes[rank];
  const int32_t group = work.tree.ranking.groups[rank];
  const bool fast = work.rule.method == Suppression::kFast;
  const RivalSearch<kRotated> search(work.tree, work.rule, rank, box, group, BlockStart(rank));
  int32_t winner = -1;
  state = {0, true};
  // Most such boxes are beaten, and few subtrees hold a kept box, so those are searched first.
  for (int pass = 0; pass < (fast ? 1 : 2) && winner < 0; ++pass) {
    search.Run(
        [&](int level, int32_t node) -> uint32_t {
          if (level == 0) PrefetchOnGpu(&work.tree.boxes[node * kWarp + Lane()]);
          const NodeState verdicts = fast ? kAllLanes : work.tree.State(level, node);
          return pass == 0 ? verdicts : ~(verdicts >> 32);
        },
        [&](int32_t leaf, uint32_t rivals) {
          if (rivals == 0) return true;
          if (pass == 0) {
            winner = leaf * kWarp + __ffs(rivals) - 1;
            return state.complete = false;
          }
          if (Lane() == 0) work.lists[int64_t{rank} * kListed + state.size] = {leaf, rivals};
          return state.complete = ++state.size < kListed;
        });
  }
  if (Lane() == 0) work.list_states[rank] = state;
  __syncwarp();
  return winner;
}

// Clears the bits of `pending` whose listed rivals are all dropped. Returns the position of a kept
// rival, or -1.
__device__ int32_t Poll(const TreeWork& work, int32_t rank, uint32_t& pending) {
  const LeafRivals* list = work.lists + int64_t{rank} * kListed;
  LeafRivals listed[kListed];
  NodeState verdicts[kListed];
#pragma unroll
  for (int i = 0; i < kListed; ++i) {
    const bool wanted = (pending >> i & 1) != 0;
    listed[i] = wanted ? list[i] : LeafRivals{};
    verdicts[i] = wanted ? work.tree.State(0, listed[i].leaf) : 0;
  }
  LeafRivals kept = {};
#pragma unroll
  for (int i = 0; i < kListed; ++i) {
    if (const uint32_t boxes = listed[i].boxes & verdicts[i]; boxes != 0)
      kept = {listed[i].leaf, boxes};
    if ((listed[i].boxes & ~(verdicts[i] >> 32)) == 0) pending &= ~(1U << i);
  }
  return kept.leaf * kWarp + __ffs(kept.boxes) - 1;
}

// Blocks that poll in vain slow down the few that can make progress. So a block sleeps if it has
// been stuck for a while, but never for as long as the unfinished blocks before it should take.
__device__ void Nap(const volatile Control& control, uint32_t block, int idle_rounds) {
  constexpr int kNanosecondsPerBlock = 250;
  constexpr int kBlocksAwake = 8;
  if (idle_rounds < 2) return;
  const int ahead = static_cast<int>(block - control.finished_blocks) - kBlocksAwake;
  if (ahead > 0) __nanosleep(Min(ahead, 2 * idle_rounds) * kNanosecondsPerBlock);
}

template <bool kRotated>
struct TreeShared {
  NearBoxes<kRanksPerBlock, kRotated> near;
  Chunk chunk;
  Foresight foresight;
  uint32_t block;
};

// One thread's box, and what is known of its rivals. The whole block must make each call.
template <bool kRotated>
class Contender {
 public:
  __device__ Contender(const TreeWork& work, TreeShared<kRotated>& shared, int64_t started)
      : work_(work),
        shared_(shared),
        started_(started),
        rank_(shared.block * kRanksPerBlock + threadIdx.x),
        position_(work.tree.positions[rank_]),
        box_(work.tree.ranking.boxes[rank_]),
        group_(work.tree.ranking.groups[rank_]) {
    const NodeState state = work.tree.State(0, position_ / kWarp) >> position_ % kWarp;
    verdicts_ = {__ballot_sync(kAllLanes, state & 1), __ballot_sync(kAllLanes, state >> 32 & 1)};
    SetList(undecided() ? work.list_states[rank_] : ListState{0, true});
  }

  __device__ bool undecided() const { return (verdicts_.decided() >> Lane() & 1) == 0; }
  __device__ bool waiting() const {
    return undecided() && !beaten_ && (pending_ != 0 || !complete_);
  }
  __device__ bool MustStop() const {
    const volatile uint32_t& stop = work_.control->stop;
    return clock64() - started_ > kPhaseCycles || stop != 0;
  }

  __device__ void FindRivalsInBlock() {
    const Ranking& ranking = work_.tree.ranking;
    const Box sample = ranking.boxes[BlockStart(rank_) + Lane() * Chunk::kWords];
    const Probe<kRotated> own = {ShapeOf<kRotated>(box_, rank_), group_,
                                 Grid(work_.rule, kRotated, sample).CellsOf(box_)};
    shared_.near.Set(own);
    __syncthreads();

    const bool fast = work_.rule.method == Suppression::kFast;
    beaten_ = fast && pending_ != 0;
    for (int word = 0; word <= warp_ && undecided(); ++word) {
      const uint32_t better = word == warp_ ? LanesBelow() : kAllLanes;
      const uint32_t rivals =
          shared_.near.Rivals({work_.rule, ranking.boxes, ranking.rotated}, own, word, better);
      shared_.chunk.rivals(warp_, word) = rivals;
      beaten_ |= fast && rivals != 0;
    }
    warp_is_a_pile_ =
        __all_sync(kAllLanes, !undecided() || shared_.chunk.rivals(warp_, warp_) == LanesBelow());
  }

  // Reads the verdicts of earlier blocks, settles what follows from them, and publishes that.
  __device__ void PollAndSettle() {
    const bool open = undecided();
    const int32_t polled = open && !beaten_ && pending_ != 0 ? Poll(work_, rank_, pending_) : -1;
    beaten_ |= polled >= 0;
    if (const uint32_t lanes = __ballot_sync(kAllLanes, polled >= 0);
        lanes != 0 && __any_sync(kAllLanes, waiting() && !complete_)) {
      TryWinner(__shfl_sync(kAllLanes, polled, __ffs(lanes) - 1));
    }
    const Verdicts all =
        shared_.chunk.Settle(warp_, verdicts_, beaten_, pending_ != 0 || !complete_);
    verdicts_ = {__shfl_sync(kAllLanes, all.kept, warp_),
                 __shfl_sync(kAllLanes, all.dropped, warp_)};
    if (open && !undecided()) work_.tree.Publish(position_, (verdicts_.kept >> Lane() & 1) != 0);
  }

  // Returns whether the block's verdicts can now be settled.
  __device__ bool AwaitWithForesight() {
    return shared_.foresight.Await(shared_.chunk, undecided(), waiting(), beaten_, [&] {
      for (bool last = false; !last && !beaten_ && pending_ != 0;) {
        last = MustStop();
        beaten_ = Poll(work_, rank_, pending_) >= 0;
      }
      return !waiting();
    });
  }

  // Searches for only a few of the boxes whose lists ran out, since their verdicts often decide the
  // rest. In a pile, only the best box that is left searches.
  __device__ void RefillLists() {
    for (int searches = 0; searches < kSearchesBetweenVerdicts; ++searches) {
      const uint32_t live = __ballot_sync(kAllLanes, undecided() && !beaten_);
      uint32_t lanes = __ballot_sync(kAllLanes, waiting() && pending_ == 0);
      if (warp_is_a_pile_) lanes &= live & -live;
      if (lanes == 0) break;
      const int lane = __ffs(lanes) - 1;
      ListState found;
      const int32_t winner = SearchAgain<kRotated>(work_, rank_ - Lane() + lane, found);
      if (Lane() == lane) SetList(found);
      if (winner >= 0) TryWinner(winner);
    }
  }

  // Without this before a stop, a search that takes a whole phase would be repeated for ever.
  __device__ void PublishIfBeaten() const {
    if (undecided() && beaten_) work_.tree.Publish(position_, false);
  }

  __device__ void WriteVerdicts() const {
    if (Lane() == 0) work_.kept[rank_ / kWarp] = verdicts_.kept;
  }

 private:
  __device__ void SetList(ListState list) {
    pending_ = (1U << list.size) - 1;
    complete_ = list.complete;
  }

  // In a pile or a chain, the box that beats one lane often beats the warp's other boxes too.
  __device__ void TryWinner(int32_t winner) {
    if (!waiting()) return;
    const LeafEntry entry = work_.tree.entries[winner];
    beaten_ =
        entry.group == group_ && Overlaps<kRotated>(work_.rule, work_.tree.ranking, entry.rank,
                                                    work_.tree.boxes[winner], rank_, box_);
  }

  const TreeWork& work_;
  TreeShared<kRotated>& shared_;
  const int64_t started_;
  const int warp_ = WarpIndex();
  const int32_t rank_;
  const int32_t position_;
  const Box box_;
  const int32_t group_;
  Verdicts verdicts_;  // Of the warp's boxes.
  uint32_t pending_;   // A bit for each listed leaf that may still hold a winner.
  bool complete_;      // As in ListState.
  bool beaten_ = false;
  bool warp_is_a_pile_ = false;  // All its undecided boxes overlap each other.
};

// A block waits only on blocks that took an earlier number, which are running or done, so the
// waiting cannot deadlock. All progress is in global memory, so a later launch resumes it.
template <bool kRotated>
__global__ void __launch_bounds__(kRanksPerBlock)
    Decide(const __grid_constant__ TreeWork work, PhaseReport* report) {
  __shared__ TreeShared<kRotated> shared;
  TakeTurn();
  const int64_t started = clock64();
  const volatile uint32_t& stop = work.control->stop;
  if (threadIdx.x == 0) shared.block = atomicAdd(&work.control->next_block, 1);
  if (__syncthreads_or(threadIdx.x == 0 && stop != 0)) return;

  Contender<kRotated> own(work, shared, started);
  own.FindRivalsInBlock();
  for (int left = 0, idle_rounds = 0;;) {
    own.PollAndSettle();
    const int left_before = left;
    left = __syncthreads_count(own.undecided());
    if (left == 0) break;
    idle_rounds = left == left_before ? idle_rounds + 1 : 0;
    if (threadIdx.x == 0) Nap(*work.control, shared.block, idle_rounds);
    if (left >= Foresight::kFewestBoxes &&
        __syncthreads_count(own.waiting()) <= Foresight::kMostGates && own.AwaitWithForesight()) {
      continue;
    }
    own.RefillLists();
    if (__syncthreads_or(threadIdx.x == 0 && own.MustStop())) {
      own.PublishIfBeaten();
      if (threadIdx.x == 0) work.control->stop = report->unfinished = 1;
      return;
    }
  }
  own.WriteVerdicts();
  if (threadIdx.x == 0) atomicAdd(&work.control->finished_blocks, 1);
}

// Queues `write` at the end of every phase, so that the final result needs no extra wait.
template <bool kRotated>
absl::Status DecideAll(Context& context, const TreeWork& work,
                       absl::FunctionRef<absl::Status()> write) {
  const int32_t total = work.tree.ranking.total;
  PhaseReport& report = context.report();
  TD_RETURN_IF_ERROR(LaunchEarly<ListRivals<kRotated>>(context, total / (256 / kWarp), 256, work));
  while (true) {
    report.unfinished = 0;
    TD_RETURN_IF_ERROR(LaunchEarly<Decide<kRotated>>(context, total / kRanksPerBlock,
                                                     kRanksPerBlock, work, &report));
    TD_RETURN_IF_ERROR(write());
    TD_RETURN_IF_ERROR(context.FinishPhase());
    if (report.unfinished == 0) return absl::OkStatus();
    TD_RETURN_IF_ERROR(
        CudaStatus(cudaMemsetAsync(work.control, 0, sizeof(Control), context.stream())));
  }
}

}  // namespace

absl::Status SuppressWithTree(Context& context, const SuppressProblem& problem,
                              const Candidates& candidates, const Ranking& ranking) {
  TreeWork work = {.rule = problem.rule};
  Scratch tree_storage;
  TD_RETURN_IF_ERROR(
      BuildBoxTree(context, candidates, problem.rule, ranking, work.tree, tree_storage));
  const bool merges = problem.rule.method == Suppression::kMerge;
  Box* boxes = ranking.boxes;
  Scratch scratch;
  scratch.Add(work.lists, int64_t{ranking.total} * kListed)
      .Add(work.list_states, ranking.total)
      .Add(work.control, 1)
      .Add(work.kept, ranking.total / kWarp);
  if (merges) scratch.Add(boxes, ranking.total);
  TD_RETURN_IF_ERROR(scratch.Allocate(context));
  const auto write = [&] {
    return WriteKept(context, problem, candidates, ranking, work.kept, &work.control->stop, boxes);
  };
  if (candidates.rotated) return DecideAll<true>(context, work, write);
  if (!merges) return DecideAll<false>(context, work, write);
  TD_RETURN_IF_ERROR(DecideAll<false>(context, work, absl::OkStatus));
  TD_RETURN_IF_ERROR(MergeDropped(context, problem.rule, work.tree, boxes));
  return write();
}

}  // namespace tensord::kernels
