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

__device__ void Prefetch(const void* address) { asm volatile("prefetch.L1 [%0];" ::"l"(address)); }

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
          if (level == 0) Prefetch(&work.tree.boxes[node * kWarp + Lane()]);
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

  const Ranking& ranking = work.tree.ranking;
  const int32_t first_rank = shared.block * kRanksPerBlock;
  const int32_t rank = first_rank + threadIdx.x;
  const int warp = WarpIndex();
  const int32_t position = work.tree.positions[rank];
  const Box box = ranking.boxes[rank];
  const int32_t group = ranking.groups[rank];
  const Box sample = ranking.boxes[first_rank + Lane() * Chunk::kWords];
  const NodeState own_state = work.tree.State(0, position / kWarp) >> position % kWarp;
  Verdicts verdicts = {__ballot_sync(kAllLanes, own_state & 1),
                       __ballot_sync(kAllLanes, own_state >> 32 & 1)};
  const auto undecided = [&] { return (verdicts.decided() >> Lane() & 1) == 0; };
  ListState list = undecided() ? work.list_states[rank] : ListState{0, true};
  const Probe<kRotated> own = {ShapeOf<kRotated>(box, rank), group,
                               Grid(work.rule, kRotated, sample).CellsOf(box)};
  shared.near.Set(own);
  __syncthreads();

  const bool fast = work.rule.method == Suppression::kFast;
  bool beaten = fast && list.size > 0;
  for (int word = 0; word <= warp && undecided(); ++word) {
    const uint32_t better = word == warp ? LanesBelow() : kAllLanes;
    const uint32_t rivals =
        shared.near.Rivals({work.rule, ranking.boxes, ranking.rotated}, own, word, better);
    shared.chunk.rivals(warp, word) = rivals;
    beaten |= fast && rivals != 0;
  }

  const bool all_are_rivals =
      __all_sync(kAllLanes, !undecided() || shared.chunk.rivals(warp, warp) == LanesBelow());
  uint32_t pending = (1U << list.size) - 1;
  const auto waiting = [&] { return undecided() && !beaten && (pending != 0 || !list.complete); };
  const auto stopping = [&] { return clock64() - started > kPhaseCycles || stop != 0; };
  // In a pile or a chain, the box that beats one lane often beats the warp's other boxes too.
  const auto try_winner = [&](int32_t winner) {
    if (!waiting()) return;
    const LeafEntry entry = work.tree.entries[winner];
    beaten = entry.group == group &&
             Overlaps<kRotated>(work.rule, ranking, entry.rank, work.tree.boxes[winner], rank, box);
  };
  for (int left = 0, idle_rounds = 0;;) {
    const bool open = undecided();
    const int32_t polled = open && !beaten && pending != 0 ? Poll(work, rank, pending) : -1;
    beaten |= polled >= 0;
    if (const uint32_t lanes = __ballot_sync(kAllLanes, polled >= 0);
        lanes != 0 && __any_sync(kAllLanes, waiting() && !list.complete)) {
      try_winner(__shfl_sync(kAllLanes, polled, __ffs(lanes) - 1));
    }
    const Verdicts all =
        shared.chunk.Settle(warp, verdicts, beaten, pending != 0 || !list.complete);
    verdicts = {__shfl_sync(kAllLanes, all.kept, warp), __shfl_sync(kAllLanes, all.dropped, warp)};
    if (open && !undecided()) work.tree.Publish(position, (verdicts.kept >> Lane() & 1) != 0);
    const int left_before = left;
    left = __syncthreads_count(undecided());
    if (left == 0) break;
    idle_rounds = left == left_before ? idle_rounds + 1 : 0;
    if (threadIdx.x == 0) Nap(*work.control, shared.block, idle_rounds);

    if (left >= Foresight::kFewestBoxes &&
        __syncthreads_count(waiting()) <= Foresight::kMostGates) {
      const bool known = shared.foresight.Await(shared.chunk, undecided(), waiting(), beaten, [&] {
        for (bool last = false; !last && !beaten && pending != 0;) {
          last = stopping();
          beaten = Poll(work, rank, pending) >= 0;
        }
        return !waiting();
      });
      if (known) continue;
    }

    // Search for only a few boxes at a time, since their verdicts often decide the rest. If the
    // warp's boxes all overlap, only the best one that is left searches.
    for (int searches = 0; searches < kSearchesBetweenVerdicts; ++searches) {
      const uint32_t live = __ballot_sync(kAllLanes, undecided() && !beaten);
      uint32_t lanes = __ballot_sync(kAllLanes, waiting() && pending == 0);
      if (all_are_rivals) lanes &= live & -live;
      if (lanes == 0) break;
      const int thread = warp * kWarp + __ffs(lanes) - 1;
      ListState found;
      const int32_t winner = SearchAgain<kRotated>(work, first_rank + thread, found);
      if (threadIdx.x == thread) {
        list = found;
        pending = (1U << found.size) - 1;
      }
      if (winner >= 0) try_winner(winner);
    }
    // Before stopping, publish any box that just lost, or a search that takes a whole phase would
    // be repeated for ever.
    if (__syncthreads_or(threadIdx.x == 0 && stopping())) {
      if (undecided() && beaten) work.tree.Publish(position, false);
      if (threadIdx.x == 0) work.control->stop = report->unfinished = 1;
      return;
    }
  }
  if (Lane() == 0) work.kept[rank / kWarp] = verdicts.kept;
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
