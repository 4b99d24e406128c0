// The GPU's search tree over a Ranking. It has 32 children a node, so a warp tests them at once.
#pragma once

#include "tensord/kernels/suppress/paths_cuda.h"
#include "tensord/kernels/suppress/spatial_order.h"
#include "tensord/kernels/warp.cuh"

namespace tensord::kernels {

inline constexpr int32_t kNoRank = std::numeric_limits<int32_t>::max();

// Bounds on the boxes under a node. A tag is a few bits of a box's image and group.
struct alignas(16) NodeBounds {
  Box box;
  float min_area, max_area;
  int32_t min_rank;
  uint16_t min_tag, max_tag;
};

struct alignas(8) LeafEntry {
  int32_t rank;  // kNoRank where there is no box.
  int32_t group;
};

// A node's state: the low half marks the children with a kept box under them, and the high half
// those with only dropped boxes. A leaf's children are boxes. Bits are only ever set.
using NodeState = unsigned long long;

struct BoxTree {
  static constexpr int kMaxLevels = 7;

  Ranking ranking;
  int levels = 0;  // Level 0 is the leaves; the last is the root alone.
  int tag_bits = 0;
  uint32_t tag_factor = 0;
  int32_t tags_per_image = 0;
  int32_t nodes[kMaxLevels] = {};
  NodeBounds* bounds[kMaxLevels] = {};  // Padded to whole parents. The root has none.
  NodeState* states[kMaxLevels] = {};
  Box* boxes = nullptr;  // These two by position in the tree.
  LeafEntry* entries = nullptr;
  int32_t* positions = nullptr;  // By rank.

  __device__ uint32_t Tag(int32_t rank, int32_t group) const {
    const uint32_t id = static_cast<uint32_t>(rank) / ranking.width * tags_per_image + group;
    return uint64_t{id * tag_factor} >> (32 - tag_bits);
  }

  __device__ float AreaOf(int32_t rank, const Box& box, const Rule& rule) const {
    return ranking.rotated != nullptr ? Area(ranking.rotated[rank]) : Area(box, rule.pixel);
  }

  __device__ NodeState State(int level, int32_t node) const {
    return *static_cast<const volatile NodeState*>(states[level] + node);
  }

  __device__ void Publish(int32_t position, bool kept) const {
    for (int level = 0; level < levels; ++level, position /= kWarp) {
      const NodeState bit = NodeState{1} << (position % kWarp + (kept ? 0 : 32));
      const NodeState before = atomicOr(states[level] + position / kWarp, bit);
      const bool changes_parent =
          kept ? static_cast<uint32_t>(before) == 0 : (before | bit) >> 32 == kAllLanes;
      if (!changes_parent) return;
    }
  }
};

// Fills `tree`, whose arrays `storage` owns. Nothing is decided yet.
absl::Status BuildBoxTree(Context& context, const Candidates& candidates, const Rule& rule,
                          const Ranking& ranking, BoxTree& tree, Scratch& storage);

// Whether the box at rank `better` overlaps that at `worse` enough to suppress it.
template <bool kRotated>
__device__ bool Overlaps(const Rule& rule, const Ranking& ranking, int32_t better,
                         const Box& better_box, int32_t worse, const Box& worse_box) {
  if constexpr (kRotated) {
    return rule.Suppresses(better_box, ranking.rotated[better], worse_box, ranking.rotated[worse]);
  } else {
    return rule.min_overlap <= 0 || (Intersection(better_box, worse_box, rule.pixel) > 0 &&
                                     rule.Overlap(better_box, worse_box) >= rule.min_overlap);
  }
}

// One warp's search for the boxes that are able to suppress one box.
template <bool kRotated>
class RivalSearch {
 public:
  // Looks only at ranks below `end_rank`.
  __device__ RivalSearch(const BoxTree& tree, const Rule& rule, int32_t rank, const Box& box,
                         int32_t group, int32_t end_rank)
      : tree_(tree),
        rule_(rule),
        box_(box),
        rank_(rank),
        group_(group),
        first_rank_(rank - static_cast<uint32_t>(rank) % tree.ranking.width),
        end_rank_(end_rank),
        tag_(tree.Tag(rank, group)),
        area_(tree.AreaOf(rank, box, rule)) {}

  // `children(level, node)` gives the children worth entering. `visit(leaf, rivals)` gets a bit
  // for each rival in a leaf, and returns whether to go on. Both must be uniform across the warp.
  template <typename Children, typename Visit>
  __device__ void Run(Children children, Visit visit) const {
    if (end_rank_ <= first_rank_) return;
    int level = tree_.levels - 1;
    int32_t node = 0;
    uint32_t pending = children(level, node) & Reachable(level, node);
    uint32_t stacked = 0;  // Lane l holds what is pending at level l.
    while (true) {
      if (pending == 0) {
        if (++level == tree_.levels) return;
        node /= kWarp;
        pending = __shfl_sync(kAllLanes, stacked, level);
        continue;
      }
      const int32_t child = node * kWarp + __ffs(pending) - 1;
      pending &= pending - 1;
      if (level == 1) {
        if (!visit(child, RivalsIn(child))) return;
        continue;
      }
      if (Lane() == level) stacked = pending;
      --level;
      node = child;
      pending = children(level, node) & Reachable(level, node);
    }
  }

 private:
  __device__ uint32_t Reachable(int level, int32_t node) const {
    const NodeBounds bounds = tree_.bounds[level - 1][node * kWarp + Lane()];
    const float shared =
        fminf(Intersection(bounds.box, box_, rule_.pixel), fminf(area_, bounds.max_area));
    const float whole = rule_.over_smaller ? fminf(area_, bounds.min_area)
                                           : area_ + (fmaxf(bounds.min_area, shared) - shared);
    const bool too_little = shared <= 0 || shared < whole * kBoundSlack * rule_.min_overlap;
    return __ballot_sync(kAllLanes, (bounds.min_rank < end_rank_) & (bounds.min_tag <= tag_) &
                                        (tag_ <= bounds.max_tag) &
                                        !(too_little && rule_.min_overlap > 0));
  }

  __device__ uint32_t RivalsIn(int32_t leaf) const {
    const LeafEntry entry = tree_.entries[leaf * kWarp + Lane()];
    const Box box = tree_.boxes[leaf * kWarp + Lane()];
    return __ballot_sync(
        kAllLanes, entry.rank >= first_rank_ && entry.rank < end_rank_ && entry.group == group_ &&
                       Overlaps<kRotated>(rule_, tree_.ranking, entry.rank, box, rank_, box_));
  }

  const BoxTree& tree_;
  const Rule& rule_;
  const Box box_;
  const int32_t rank_, group_, first_rank_, end_rank_;
  const uint32_t tag_;
  const float area_;
};

// Grows `merged[rank]`, for each kept box, to enclose the boxes that it was the first to drop.
absl::Status MergeDropped(Context& context, const Rule& rule, const BoxTree& tree, Box* merged);

}  // namespace tensord::kernels
