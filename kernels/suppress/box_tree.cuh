// The GPU's search tree over a Ranking. It has 32 children a node, so a warp tests them at once.
#pragma once

#include "tensord/kernels/suppress/paths_cuda.h"
#include "tensord/kernels/suppress/spatial_order.h"
#include "tensord/kernels/warp.cuh"

namespace tensord::kernels {

inline constexpr int32_t kNoRank = std::numeric_limits<int32_t>::max();

// A length or an area as the high half of a float, whose bits order as the numbers do. NaN, as from
// an infinite side times an empty one, overlaps nothing and so counts as 0.
struct Coarse {
  __device__ static Coarse Below(float value) { return {static_cast<uint16_t>(Bits(value) >> 16)}; }
  __device__ static Coarse Above(float value) {
    return {static_cast<uint16_t>((Bits(value) + 0xFFFF) >> 16)};
  }
  __device__ static uint32_t Bits(float value) { return value > 0 ? __float_as_uint(value) : 0; }

  __device__ float get() const { return __uint_as_float(uint32_t{bits} << 16); }

  uint16_t bits;
};

// Bounds on the boxes under a node. A tag is a few bits of a box's image and group.
struct alignas(16) NodeBounds {
  Box box;
  Coarse min_area, max_area, max_width, max_height;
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

  // How many searches to launch at once. This bounds a phase's length, even if each search has to
  // compare its box with all the others.
  int64_t SearchesPerPhase() const {
    return RoundUp((int64_t{1} << 36) / ranking.total, Ranking::kAlignment);
  }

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

  // `children(level, node)` gives the children worth entering, which at level 0 are boxes. Each
  // lane uses only its own bit. `visit(leaf, rivals)` gets a bit for each such box that is a rival,
  // and returns whether to go on, uniformly across the warp.
  template <typename Children, typename Visit>
  __device__ void Run(Children children, Visit visit) const {
    if (end_rank_ <= first_rank_) return;
    int level = tree_.levels - 1;
    int32_t node = 0;
    uint32_t pending = Reachable(level, node, children(level, node));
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
        if (!visit(child, RivalsIn(child, children(0, child)))) return;
        continue;
      }
      if (Lane() == level) stacked = pending;
      --level;
      node = child;
      pending = Reachable(level, node, children(level, node));
    }
  }

 private:
  __device__ uint32_t Reachable(int level, int32_t node, uint32_t wanted) const {
    const NodeBounds bounds = tree_.bounds[level - 1][node * kWarp + Lane()];
    const float width = Min(bounds.box.x2, box_.x2) - Max(bounds.box.x1, box_.x1) + rule_.pixel;
    const float height = Min(bounds.box.y2, box_.y2) - Max(bounds.box.y1, box_.y1) + rule_.pixel;
    const float within =
        fminf(width, bounds.max_width.get()) * fminf(height, bounds.max_height.get());
    const float shared =
        fminf(width > 0 && height > 0 ? within : 0, fminf(area_, bounds.max_area.get()));
    const float min_area = bounds.min_area.get();
    const float whole =
        rule_.over_smaller ? fminf(area_, min_area) : area_ + (fmaxf(min_area, shared) - shared);
    const bool too_little = shared <= 0 || shared < whole * kBoundSlack * rule_.min_overlap;
    return __ballot_sync(kAllLanes, HasLane(wanted) & (bounds.min_rank < end_rank_) &
                                        (bounds.min_tag <= tag_) & (tag_ <= bounds.max_tag) &
                                        !(too_little && rule_.min_overlap > 0));
  }

  __device__ uint32_t RivalsIn(int32_t leaf, uint32_t wanted) const {
    const LeafEntry entry = tree_.entries[leaf * kWarp + Lane()];
    const Box box = tree_.boxes[leaf * kWarp + Lane()];
    return __ballot_sync(
        kAllLanes, (HasLane(wanted) & (entry.rank >= first_rank_) & (entry.rank < end_rank_) &
                    (entry.group == group_)) &&
                       Overlaps<kRotated>(rule_, tree_.ranking, entry.rank, box, rank_, box_));
  }

  __device__ static bool HasLane(uint32_t lanes) { return (~lanes >> Lane() & 1) == 0; }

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
