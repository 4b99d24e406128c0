#include "tensord/kernels/boxes/overlap_tree.h"

#include <algorithm>

namespace tensord::kernels {
namespace {

struct TreeEntry {
  std::array<float, 4> sides;
  int32_t index;
};

int MostSpreadSide(std::span<const TreeEntry> entries) {
  std::array<float, 4> least = entries[0].sides;
  std::array<float, 4> most = least;
  for (const TreeEntry& entry : entries) {
    for (int side = 0; side < 4; ++side) {
      least[side] = Min(least[side], entry.sides[side]);
      most[side] = Max(most[side], entry.sides[side]);
    }
  }
  for (int side = 0; side < 4; ++side) most[side] -= least[side];
  return static_cast<int>(std::ranges::max_element(most) - most.begin());
}

// Orders the entries so that those under each node are alike. Splitting by sides, and not by
// centres, also keeps large boxes apart from small ones.
void GroupAlike(std::span<TreeEntry> entries, int64_t fanout) {
  const int64_t count = std::ssize(entries);
  if (count <= fanout) return;
  int64_t per_child = fanout;
  while (per_child * fanout < count) per_child *= fanout;
  const int64_t half = CeilDiv(count, per_child) / 2 * per_child;
  std::nth_element(entries.begin(), entries.begin() + half, entries.end(),
                   [side = MostSpreadSide(entries)](const TreeEntry& a, const TreeEntry& b) {
                     return a.sides[side] < b.sides[side];
                   });
  GroupAlike(entries.first(half), fanout);
  GroupAlike(entries.subspan(half), fanout);
}

}  // namespace

void OverlapTree::Node::Set(size_t child, const Box& box) {
  x1[child] = box.x1;
  y1[child] = box.y1;
  x2[child] = box.x2;
  y2[child] = box.y2;
}

OverlapTree::OverlapTree(std::span<const Box> boxes)
    : indices_(boxes.size()), positions_(boxes.size()) {
  if (boxes.empty()) return;
  std::vector<TreeEntry> entries(boxes.size());
  for (int32_t i = 0; i < std::ssize(boxes); ++i) {
    entries[i] = {{boxes[i].x1, boxes[i].y1, boxes[i].x2, boxes[i].y2}, i};
  }
  GroupAlike(entries, kFanout);

  size_t node_count = 0;
  size_t in_level = boxes.size();
  do {
    in_level = (in_level + kFanout - 1) / kFanout;
    level_starts_.push_back(node_count);
    node_count += in_level;
  } while (in_level > 1);
  Node empty{};
  for (size_t child = 0; child < kFanout; ++child) empty.Set(child, kNowhere);
  nodes_.assign(node_count, empty);
  for (int32_t position = 0; position < std::ssize(entries); ++position) {
    const int32_t index = indices_[position] = entries[position].index;
    positions_[index] = position;
    Move(index, boxes[index]);
  }
}

void OverlapTree::Move(int32_t index, const Box& box) {
  size_t child = positions_[index];
  nodes_[child / kFanout].Set(child % kFanout, box);
  for (const size_t start : std::span(level_starts_).subspan(1)) {
    child /= kFanout;
    Node& node = nodes_[start + child / kFanout];
    node.Set(child % kFanout, Enclosing(node.At(child % kFanout), box));
  }
}

}  // namespace tensord::kernels
