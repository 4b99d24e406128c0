// Finds, on the host, which of a list of boxes overlap a given one.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "tensord/kernels/boxes/box.h"
#include "tensord/kernels/context.h"

namespace tensord::kernels {

// Unlike suppression's BoxIndex, it answers for any box, and its own boxes can move.
class OverlapTree {
 public:
  // An upper bound on the host memory for each box, including construction.
  static constexpr int64_t kBytesPerBox = 64;

  // The boxes must be finite. A box's index is its place in the list.
  explicit OverlapTree(std::span<const Box> boxes);

  // Calls `visit(index)` for each box that shares some area with `query`, in no particular order.
  template <typename Visit>
  void Search(const Box& query, const Visit& visit) const {
    if (!indices_.empty()) Descend(static_cast<int>(level_starts_.size()) - 1, 0, query, visit);
  }

  // Searches stay fast while boxes stay near where they were when the tree was built.
  void Move(int32_t index, const Box& box);
  void Remove(int32_t index) { Move(index, kNowhere); }

 private:
  static constexpr size_t kFanout = 16;
  static constexpr Box kNowhere = {kInfinity, kInfinity, -kInfinity, -kInfinity};

  // The bounds of each child. In the lowest level, a child is one box.
  struct Node {
    Box At(size_t child) const { return {x1[child], y1[child], x2[child], y2[child]}; }
    void Set(size_t child, const Box& box);

    std::array<float, kFanout> x1, y1, x2, y2;
  };

  template <typename Visit>
  void Descend(int level, size_t index, const Box& query, const Visit& visit) const {
    // A byte for each child, in a form that the compiler vectorises.
    std::array<uint8_t, kFanout> hits;
    const Node& node = nodes_[level_starts_[level] + index];
#pragma GCC unroll 1
    for (size_t i = 0; i < kFanout; ++i) {
      hits[i] = static_cast<int>(node.x1[i] < query.x2) & static_cast<int>(node.y1[i] < query.y2) &
                static_cast<int>(query.x1 < node.x2[i]) & static_cast<int>(query.y1 < node.y2[i]);
    }
    size_t first = index * kFanout;
    for (uint64_t eight : std::bit_cast<std::array<uint64_t, kFanout / 8>>(hits)) {
      for (; eight != 0; eight &= eight - 1) {
        const size_t child = first + std::countr_zero(eight) / 8;
        if (level == 0) {
          visit(indices_[child]);
        } else {
          Descend(level - 1, child, query, visit);
        }
      }
      first += 8;
    }
  }

  std::vector<Node> nodes_;  // Level by level, from the lowest.
  std::vector<size_t> level_starts_;
  std::vector<int32_t> indices_;    // Of the box at each position in the lowest level.
  std::vector<int32_t> positions_;  // The reverse.
};

// Checks the deadline after every so many boxes that searches have met.
class SearchPacer {
 public:
  explicit SearchPacer(const Context& context) : context_(context) {}

  void Count() { ++met_; }
  absl::Status AfterSearch() {
    if ((met_ += 16) < (1 << 20)) return absl::OkStatus();
    met_ = 0;
    return context_.CheckInterrupt();
  }

 private:
  const Context& context_;
  int64_t met_ = 0;
};

inline float IouOf(const Box& a, const Box& b) {
  return OverlapRatio(Intersection(a, b, 0), Area(a, 0), Area(b, 0), false);
}

}  // namespace tensord::kernels
