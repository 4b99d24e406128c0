// The CPU's search tree: finds the remaining boxes that a given box may overlap enough.
#pragma once

#include <array>
#include <span>

#include "tensord/kernels/context.h"
#include "tensord/kernels/suppress/rule.h"

namespace tensord::kernels {

// Sorts with SIMD.
void SortDescending(std::span<uint64_t> values);

class BoxIndex {
 public:
  static constexpr int kFanout = 32;

  // Bounds on the boxes under each child. In a leaf, a child is one box.
  struct alignas(64) Node {
    float x1[kFanout], y1[kFanout], x2[kFanout], y2[kFanout];
    float min_area[kFanout], max_area[kFanout];
    int32_t min_group[kFanout], max_group[kFanout];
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

  // Starts loading what a search around `position` will read first.
  void Prefetch(int32_t position) const;

  // Calls `visit(position)`, which may remove that box, for every remaining box of the query's
  // group whose overlap with it reaches the rule's minimum, and for a few whose overlap does not.
  // Returns the number of nodes examined.
  template <typename Visit>
  int64_t Search(const Entry& query, const Visit& visit) const {
    return Descend(levels_ - 1, 0, query, visit);
  }

 private:
  static constexpr int kMaxLevels = 7;

  template <typename Visit>
  int64_t Descend(int level, int32_t node, const Entry& query, const Visit& visit) const {
    const uint32_t remaining = remaining_[level][node];
    if (remaining == 0) return 0;
    int64_t examined = 1;
    for (uint32_t children = remaining & Reachable(nodes_[level][node], query); children != 0;
         children &= children - 1) {
      const int32_t child = node * kFanout + std::countr_zero(children);
      if (level == 0) {
        visit(child);
      } else {
        examined += Descend(level - 1, child, query, visit);
      }
    }
    return examined;
  }

  // A bit for each child that the query may overlap enough.
  uint32_t Reachable(const Node& node, const Entry& query) const;

  void Summarise(int level, int32_t children);

  Scratch scratch_;
  Rule rule_;
  int levels_ = 0;
  std::array<Node*, kMaxLevels> nodes_{};
  std::array<uint32_t*, kMaxLevels> remaining_{};
  int32_t* positions_ = nullptr;
  int32_t* ranks_ = nullptr;
};

}  // namespace tensord::kernels
