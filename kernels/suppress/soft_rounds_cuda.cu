// Soft-NMS on the whole GPU, bit-identical to keeping one box at a time. Scores only fall, so a box
// that outscores all its open (undecided) neighbours is kept before them, and its score is final.
// In each round, every open box recomputes its score from its kept neighbours, best first.
#include "tensord/kernels/cuda_status.h"
#include "tensord/kernels/for_each.cuh"
#include "tensord/kernels/suppress/box_tree.cuh"

namespace tensord::kernels {
namespace {

constexpr int kRoundThreads = 256;
constexpr int kRoundWarps = kRoundThreads / kWarp;
constexpr uint32_t kMostNeighbours = 256;

// A box's state is its key, or 0 once it is dropped. The key of a score that is not negative has
// this bit, and a box clears it when it is kept.
constexpr Key kOpen = Key{1} << 63;

struct NeighbourList {
  uint64_t first;
  uint32_t count;
};

// The kernels give each warp one box, in the tree's order, where neighbours are close in memory.
struct RoundsWork {
  __device__ int32_t WarpPosition() const { return blockIdx.x * kRoundWarps + WarpIndex(); }
  __device__ Key StateAt(int32_t position) const {
    return *static_cast<const volatile Key*>(states + position);
  }

  // One lane calls `visit(position, place)` for each neighbour. Returns their number, but stops
  // early once that exceeds kMostNeighbours.
  template <typename Visit>
  __device__ uint32_t FindNeighbours(int32_t position, Visit visit) const {
    const LeafEntry own = tree.entries[position];
    const int32_t end_rank = (own.rank / tree.ranking.width + 1) * tree.ranking.width;
    uint32_t count = 0;
    RivalSearch<false>(tree, rule, own.rank, tree.boxes[position], own.group, end_rank)
        .Run([](int /*level*/, int32_t /*node*/) { return kAllLanes; },
             [&](int32_t leaf, uint32_t found) {
               if (leaf == position / kWarp) found &= ~(1U << position % kWarp);
               if ((found >> Lane() & 1) != 0) {
                 visit(leaf * kWarp + Lane(), count + __popc(found & LanesBelow()));
               }
               count += __popc(found);
               return count <= kMostNeighbours;
             });
    return count;
  }

  Candidates candidates;
  Rule rule;
  BoxTree tree;
  Key* states;  // These two by position.
  NeighbourList* lists;
  int32_t* neighbours;
  unsigned long long* pairs;
  uint32_t* unsuited;  // A flag in host memory, set if this method cannot handle the data.
};

__global__ void __launch_bounds__(kRoundThreads)
    CountNeighbours(const __grid_constant__ RoundsWork work, int32_t first_position) {
  const int32_t position = first_position + work.WarpPosition();
  const int32_t rank = work.tree.entries[position].rank;
  const Key key = rank != kNoRank ? work.tree.ranking.keys[rank] : 0;
  const uint32_t count = key != 0 ? work.FindNeighbours(position, [](int32_t, uint32_t) {}) : 0;
  if (Lane() != 0) return;
  work.states[position] = key;
  work.lists[position] = {count > 0 ? atomicAdd(work.pairs, count) : 0, count};
  if (count > kMostNeighbours || (key != 0 && key < kOpen)) *work.unsuited = 1;
}

__global__ void __launch_bounds__(kRoundThreads)
    ListNeighbours(const __grid_constant__ RoundsWork work, int32_t first_position) {
  const int32_t position = first_position + work.WarpPosition();
  const NeighbourList list = work.lists[position];
  if (list.count == 0) return;
  work.FindNeighbours(position, [&](int32_t other, uint32_t place) {
    work.neighbours[list.first + place] = other;
  });
}

struct Neighbour {
  Key state;
  int32_t position;
};

// For whole warps: the neighbour with the highest state below `limit`. Its state is 0 if none has.
__device__ Neighbour BestBelow(const RoundsWork& work, const NeighbourList& list, Key limit) {
  Neighbour best = {};
  for (uint32_t i = Lane(); i < list.count; i += kWarp) {
    const int32_t other = work.neighbours[list.first + i];
    const Key state = work.StateAt(other);
    if (state < limit && state > best.state) best = {state, other};
  }
  const uint32_t high = WarpMax<uint32_t>(best.state >> 32);
  const uint32_t low = WarpMax<uint32_t>(best.state >> 32 == high ? best.state : 0);
  const Key state = Key{high} << 32 | low;
  const int lane = __ffs(__ballot_sync(kAllLanes, best.state == state)) - 1;
  return {state, __shfl_sync(kAllLanes, best.position, lane)};
}

// States may change while a warp reads them, which is safe. A neighbour that is kept meanwhile
// outscored this box and was open at the first read, so this box stays open. Missing that neighbour
// only leaves this box's score too high, which cannot cause a wrong decision for another box.
__global__ void __launch_bounds__(kRoundThreads)
    SoftRound(const __grid_constant__ RoundsWork work, uint32_t* unfinished) {
  const int32_t position = work.WarpPosition();
  if (work.StateAt(position) < kOpen) return;
  const NeighbourList list = work.lists[position];
  const Key best_open = BestBelow(work, list, ~Key{0}).state;

  const Ranking& ranking = work.tree.ranking;
  const int32_t rank = work.tree.entries[position].rank;
  const Box box = work.tree.boxes[position];
  Key key = ranking.keys[rank];
  const int32_t class_id = work.candidates.ClassOf(rank / ranking.width, key);
  for (Neighbour kept = BestBelow(work, list, kOpen); kept.state != 0 && key >= kOpen;
       kept = BestBelow(work, list, kept.state)) {
    key = work.rule.Decay(key, class_id, work.rule.Overlap(work.tree.boxes[kept.position], box));
  }
  if (Lane() != 0) return;
  // A negative score rises as it decays.
  if (key != 0 && key < kOpen) *work.unsuited = 1;
  const bool stays_open = key >= kOpen && key < best_open;
  if (stays_open) *unfinished = 1;
  *static_cast<volatile Key*>(work.states + position) = stays_open ? key : key & ~kOpen;
}

// Replaces each candidate's key with its final one, for ranking again. Dropped candidates sort
// after the kept ones, and candidates that were never ranked sort last.
struct ReplaceKey {
  RoundsWork work;

  __device__ void operator()(int64_t i) const {
    const Ranking& ranking = work.tree.ranking;
    const auto image = static_cast<int>(i / work.candidates.capacity);
    const auto place = static_cast<uint32_t>(i % work.candidates.capacity);
    const int32_t rank = image * ranking.width + place;
    const Key first = place < ranking.width ? ranking.keys[rank] : 0;
    Key& key = work.candidates.keys[i] = Key{1} << 32 | ~place;
    if (first == 0) return;
    const Key state = work.states[work.tree.positions[rank]];
    key = state != 0 ? state | kOpen : Key{2} << 32 | ~KeyIndex(first);
  }
};

struct MarkKept {
  const Key* keys;
  uint32_t* kept;

  __device__ void operator()(int64_t word) const {
    uint32_t bits = 0;
    for (int bit = 0; bit < kWarp; ++bit)
      bits |= (keys[word * kWarp + bit] >= kOpen ? 1U : 0U) << bit;
    kept[word] = bits;
  }
};

// Runs `kernel` over all boxes, in phases that stay short even if every pair has to be compared.
absl::Status SearchForAll(Context& context, void (*kernel)(RoundsWork, int32_t),
                          const RoundsWork& work) {
  const int64_t total = work.tree.ranking.total;
  const int64_t step = work.tree.SearchesPerPhase();
  for (int64_t first = 0; first < total && *work.unsuited == 0; first += step) {
    TD_RETURN_IF_ERROR(Launch(
        context, kernel, {Min(step, total - first) / kRoundWarps, kRoundThreads}, work, first));
    TD_RETURN_IF_ERROR(context.FinishPhase());
  }
  return absl::OkStatus();
}

template <typename T>
absl::StatusOr<T> ReadFromGpu(Context& context, const T* source) {
  T value = {};
  TD_RETURN_IF_ERROR(CudaStatus(
      cudaMemcpyAsync(&value, source, sizeof(T), cudaMemcpyDeviceToHost, context.stream())));
  TD_RETURN_IF_ERROR(context.FinishPhase());
  return value;
}

// Gives up after `max_detections` rounds, when keeping one box at a time would be faster.
absl::StatusOr<bool> SettleInRounds(Context& context, const RoundsWork& work, int64_t pairs) {
  constexpr int kMostRoundsAtOnce = 16;
  const int64_t at_once = Clamp<int64_t>((int64_t{1} << 26) / (pairs + 1), 1, kMostRoundsAtOnce);
  uint32_t* unfinished = nullptr;
  Scratch scratch;
  TD_RETURN_IF_ERROR(scratch.Add(unfinished, at_once).Allocate(context));
  for (int64_t rounds = 0; rounds < work.rule.max_detections; rounds += at_once) {
    TD_RETURN_IF_ERROR(
        CudaStatus(cudaMemsetAsync(unfinished, 0, at_once * sizeof(uint32_t), context.stream())));
    for (int64_t round = 0; round < at_once; ++round) {
      TD_RETURN_IF_ERROR(Launch(context, SoftRound,
                                {work.tree.ranking.total / kRoundWarps, kRoundThreads}, work,
                                unfinished + round));
    }
    TD_ASSIGN_OR_RETURN(const uint32_t any_open, ReadFromGpu(context, unfinished + at_once - 1));
    if (*work.unsuited != 0) break;
    if (any_open == 0) return true;
  }
  return false;
}

absl::StatusOr<bool> ReplaceKeysInRounds(Context& context, const Candidates& candidates,
                                         const Rule& rule, const Ranking& ranking) {
  RoundsWork work = {
      .candidates = candidates, .rule = rule, .unsuited = &context.report().unfinished};
  *work.unsuited = 0;
  Scratch tree_storage;
  TD_RETURN_IF_ERROR(BuildBoxTree(context, candidates, rule, ranking, work.tree, tree_storage));
  Scratch scratch;
  scratch.Add(work.states, ranking.total).Add(work.lists, ranking.total).Add(work.pairs, 1);
  TD_RETURN_IF_ERROR(scratch.Allocate(context));
  TD_RETURN_IF_ERROR(
      CudaStatus(cudaMemsetAsync(work.pairs, 0, sizeof(*work.pairs), context.stream())));
  TD_RETURN_IF_ERROR(SearchForAll(context, CountNeighbours, work));
  if (*work.unsuited != 0) return false;
  TD_ASSIGN_OR_RETURN(const auto pairs, ReadFromGpu(context, work.pairs));
  Scratch lists;
  TD_RETURN_IF_ERROR(lists.Add(work.neighbours, pairs).Allocate(context));
  TD_RETURN_IF_ERROR(SearchForAll(context, ListNeighbours, work));
  TD_ASSIGN_OR_RETURN(const bool settled, SettleInRounds(context, work, pairs));
  if (!settled) return false;
  TD_RETURN_IF_ERROR(
      ForEachCuda(context, int64_t{candidates.images} * candidates.capacity, ReplaceKey{work}));
  return true;
}

}  // namespace

absl::StatusOr<bool> TrySoftRounds(Context& context, const SuppressProblem& problem,
                                   const Candidates& candidates, const Ranking& ranking) {
  // With fewer to keep, one at a time is as fast as building the tree.
  constexpr int32_t kLeastToKeep = 512;
  if (candidates.rotated || Min(problem.rule.max_detections, candidates.capacity) < kLeastToKeep) {
    return false;
  }
  const absl::StatusOr<bool> replaced =
      ReplaceKeysInRounds(context, candidates, problem.rule, ranking);
  if (absl::IsResourceExhausted(replaced.status())) return false;
  if (!replaced.value_or(false)) return replaced;

  Ranking last;
  Scratch storage;
  TD_RETURN_IF_ERROR(RankCandidates(context, candidates, problem.rule, last, storage));
  uint32_t* kept = nullptr;
  Scratch scratch;
  TD_RETURN_IF_ERROR(scratch.Add(kept, last.total / kWarp).Allocate(context));
  TD_RETURN_IF_ERROR(ForEachCuda(context, last.total / kWarp, MarkKept{last.keys, kept}));
  TD_RETURN_IF_ERROR(WriteKept(context, problem, candidates, last, kept, nullptr, last.boxes));
  return true;
}

}  // namespace tensord::kernels
