// The CPU's search tree: finds the remaining boxes that a given box may overlap enough.
#pragma once

#include <array>
#include <span>

#include "tensord/kernels/context.h"
#include "tensord/kernels/suppress/rule.h"

namespace tensord::kernels {

class BoxIndex {
 public:
  static constexpr int kFanout = 32;

  // Bounds on the boxes under each child. In a leaf, a child is one box, and the last two arrays
  // are unused.
  struct alignas(64) Node {
    float x1[kFanout], y1[kFanout], x2[kFanout], y2[kFanout];
    float min_area[kFanout];
    int32_t min_group[kFanout];
    float max_area[kFanout];
    int32_t max_group[kFanout];
  };

  struct Entry {
    Box box;
    float area;
    int32_t group;  // Times kSpreadingFactor.
  };

  // Indexes the candidates `keys` of one image. A candidate's rank is its place in `keys`.
  absl::Status Build(Context& context, const Candidates& candidates, const Rule& rule, int image,
                     std::span<const Key> keys);

  // A position is a candidate's place in the tree.
  int32_t PositionOf(int32_t rank) const { return positions_[rank]; }
  int32_t RankAt(int32_t position) const { return ranks_[position]; }
  Entry At(int32_t position) const;

  bool Contains(int32_t position) const {
    return (remaining_[0][position / kFanout] >> position % kFanout & 1) != 0;
  }
  void Remove(int32_t position);

  // The leaves that a search will read. A route stays valid when boxes are removed.
  struct Route {
    static constexpr int kMaxLeaves = 14;

    int32_t position = -1;  // Of the query, or -1 if the leaves did not fit.
    int32_t size = 0;
    std::array<int32_t, kMaxLeaves> leaves;
  };

  // Two stages of prefetching, for trees that do not fit in the cache. PrefetchBox() starts loading
  // a box. Later, Prepare() finds the route of a search around that box and prefetches its leaves.
  void PrefetchBox(int32_t position) const { PrefetchLeaf(position / kFanout); }
  void Prepare(int32_t position, Route& route) const;

  // Calls `visit(position)`, which may remove that box, for every remaining box of the query's
  // group whose overlap with it reaches the rule's minimum, and for a few whose overlap does not.
  // `route` is used if it is the query's. Returns about the number of nodes examined.
  template <typename Visit>
  int64_t Search(int32_t position, const Route& route, const Visit& visit) const {
    const Entry query = At(position);
    const auto each_box = [&](int32_t box) {
      visit(box);
      return true;
    };
    int64_t examined = 1;
    if (route.position != position) {
      Descend(levels_ - 1, 0, 0, query, examined, each_box);
      return examined;
    }
    for (int i = 0; i < route.size; ++i) Descend(0, route.leaves[i], 0, query, examined, each_box);
    return examined;
  }

 private:
  static constexpr int kMaxLevels = 7;

  // Visits the reachable children of the nodes at `last_level`, until `visit` returns false.
  template <typename Visit>
  bool Descend(int level, int32_t node, int last_level, const Entry& query, int64_t& examined,
               const Visit& visit) const {
    const uint32_t remaining = remaining_[level][node];
    if (remaining == 0) return true;
    ++examined;
    for (uint32_t children = remaining & Reachable(level, node, query); children != 0;
         children &= children - 1) {
      const int32_t child = node * kFanout + std::countr_zero(children);
      const bool go_on = level == last_level
                             ? visit(child)
                             : Descend(level - 1, child, last_level, query, examined, visit);
      if (!go_on) return false;
    }
    return true;
  }

  // A bit for each child that the query may overlap enough.
  uint32_t Reachable(int level, int32_t node, const Entry& query) const;

  void PrefetchLeaf(int32_t leaf) const;

  // Writes the bounds of one node of the level below into its parent.
  void Summarise(int level, int32_t child);

  Scratch scratch_;
  Rule rule_;
  int levels_ = 0;
  std::array<Node*, kMaxLevels> nodes_{};
  std::array<uint32_t*, kMaxLevels> remaining_{};
  int32_t* positions_ = nullptr;
  int32_t* ranks_ = nullptr;
};

}  // namespace tensord::kernels
