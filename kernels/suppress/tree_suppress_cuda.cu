// Exact suppression on the whole GPU, in linear memory.
//
// A box's rivals are the better boxes that overlap it. It is dropped once a rival is kept, and kept
// once all are dropped. First every box lists a few leaves that hold rivals. Then blocks of
// consecutive ranks, started in order, poll those leaves and publish their own verdicts. Rivals
// within a block are settled in shared memory, which keeps long chains fast. A box with more
// rivals than its list holds searches again when the list runs out, and by then can go straight
// to the kept boxes, which keeps piles fast.
#include "tensord/kernels/launch.cuh"
#include "tensord/kernels/suppress/box_tree.cuh"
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

// Returns the position of a rival that beats the box. Failing that, it lists the undecided rivals
// afresh and returns -1.
template <bool kRotated>
__device__ int32_t SearchAgain(const TreeWork& work, int32_t rank, ListState& state) {
  const Box box = work.tree.ranking.boxes[rank];
  const int32_t group = work.tree.ranking.groups[rank];
  const bool fast = work.rule.method == Suppression::kFast;
  const auto verdicts_in = [&](int level, int32_t node) -> NodeState {
    return fast ? kAllLanes : __shfl_sync(kAllLanes, work.tree.State(level, node), 0);
  };
  const RivalSearch<kRotated> search(work.tree, work.rule, rank, box, group, BlockStart(rank));
  int32_t winner = -1;
  state = {0, true};
  // Most such boxes are beaten, and few subtrees hold a kept box, so those are searched first.
  for (int pass = 0; pass < (fast ? 1 : 2) && winner < 0; ++pass) {
    search.Run(
        [&](int level, int32_t node) -> uint32_t {
          const NodeState verdicts = verdicts_in(level, node);
          return pass == 0 ? verdicts : ~(verdicts >> 32);
        },
        [&](int32_t leaf, uint32_t rivals) {
          if (rivals == 0) return true;
          const NodeState verdicts = verdicts_in(0, leaf);
          if (const uint32_t kept = rivals & verdicts; kept != 0) {
            winner = leaf * kWarp + __ffs(kept) - 1;
            return state.complete = false;
          }
          if (pass == 0 || (rivals & ~(verdicts >> 32)) == 0) return true;
          if (Lane() == 0) work.lists[int64_t{rank} * kListed + state.size] = {leaf, rivals};
          return state.complete = ++state.size < kListed;
        });
  }
  if (Lane() == 0) work.list_states[rank] = state;
  __syncwarp();
  return winner;
}

// Clears the bits of `pending` whose listed rivals are all dropped. Returns whether one is kept.
__device__ bool Poll(const TreeWork& work, int32_t rank, uint32_t& pending) {
  const LeafRivals* list = work.lists + int64_t{rank} * kListed;
  uint32_t rivals[kListed];
  NodeState verdicts[kListed];
#pragma unroll
  for (int i = 0; i < kListed; ++i) {
    const bool wanted = (pending >> i & 1) != 0;
    const LeafRivals listed = wanted ? list[i] : LeafRivals{};
    rivals[i] = listed.boxes;
    verdicts[i] = wanted ? work.tree.State(0, listed.leaf) : 0;
  }
  bool beaten = false;
#pragma unroll
  for (int i = 0; i < kListed; ++i) {
    beaten |= (rivals[i] & verdicts[i]) != 0;
    if ((rivals[i] & ~(verdicts[i] >> 32)) == 0) pending &= ~(1U << i);
  }
  return beaten;
}

template <bool kRotated>
struct TreeShared {
  NearBoxes<kRanksPerBlock, kRotated> near;
  Chunk chunk;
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

  uint32_t pending = (1U << list.size) - 1;
  while (true) {
    const bool open = undecided();
    if (open && pending != 0) beaten |= Poll(work, rank, pending);
    const Verdicts all =
        shared.chunk.Settle(warp, verdicts, beaten, pending != 0 || !list.complete);
    verdicts = {__shfl_sync(kAllLanes, all.kept, warp), __shfl_sync(kAllLanes, all.dropped, warp)};
    if (open && !undecided()) work.tree.Publish(position, (verdicts.kept >> Lane() & 1) != 0);
    if (!__syncthreads_or(undecided())) break;

    // Search for only a few boxes at a time, since their verdicts often decide the rest.
    for (int searches = 0; searches < kSearchesBetweenVerdicts; ++searches) {
      const uint32_t lanes =
          __ballot_sync(kAllLanes, undecided() && !beaten && pending == 0 && !list.complete);
      if (lanes == 0) break;
      const int thread = warp * kWarp + __ffs(lanes) - 1;
      ListState found;
      const int32_t winner = SearchAgain<kRotated>(work, first_rank + thread, found);
      if (threadIdx.x == thread) {
        list = found;
        pending = (1U << found.size) - 1;
      }
      if (winner < 0 || !undecided()) continue;
      // In a cluster or a chain, the winner often beats the warp's other boxes too.
      const LeafEntry entry = work.tree.entries[winner];
      beaten |= entry.group == group && Overlaps<kRotated>(work.rule, ranking, entry.rank,
                                                           work.tree.boxes[winner], rank, box);
    }
    const bool expired = clock64() - started > kPhaseCycles;
    // Before stopping, publish any box that just lost, or a search that takes a whole phase would
    // be repeated for ever.
    if (__syncthreads_or(expired || (threadIdx.x == 0 && stop != 0))) {
      if (undecided() && beaten) work.tree.Publish(position, false);
      if (threadIdx.x == 0) work.control->stop = report->unfinished = 1;
      return;
    }
  }
  if (Lane() == 0) work.kept[rank / kWarp] = verdicts.kept;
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
