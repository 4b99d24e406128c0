// Finds where each part of each anchor is in a head's tensors, and checks their shapes.
#pragma once

#include <array>

#include "tensord/kernels/detect/heads.h"

namespace tensord::kernels {

inline constexpr int kMaxHeadLevels = 6;
inline constexpr int kMaxAnchorShapes = 64;  // Of all the levels.

// Which of a level's tensors holds a part.
enum class Holder { kNone, kPredictions, kBoxes, kObjectness, kKeypoints, kClasses };

// Offsets and strides are in elements. An item is an anchor, or a whole cell if each of the cell's
// anchors has its own channels.
struct PartPlace {
  Holder holder = Holder::kNone;
  int32_t item_stride = 0;
  int32_t shape_stride = 0;  // Between the anchors of such a cell.
  int32_t value_stride = 0;
  int32_t first = 0;
  int32_t image_stride = 0;
};

// The parts that an anchor can have at once.
enum Slot { kScoresSlot, kBoxSlot, kObjectnessSlot, kClassSlot, kExtrasSlot, kSlotCount };

struct LevelLayout {
  int tensors = 0;  // Which level of the inputs it is in.
  int32_t first_anchor = 0;
  int32_t anchors = 0;
  int32_t stacked = 1;  // How many anchors an item has.
  Size cells;           // Zero if the level has no known grid.
  std::array<PartPlace, kSlotCount> places;
};

struct HeadLayout {
  bool Has(Slot slot) const { return levels[0].places[slot].holder != Holder::kNone; }

  HeadShape shape;
  int32_t scores = 0;  // Per anchor, including the background's.
  std::optional<Part> extras;
  bool batched = true;
  bool anchors_from_grid = false;
  std::optional<Size> input_size;
  absl::InlinedVector<LevelLayout, 1> levels;
};

// Reads the inputs' shapes, not their types or data. A head with a grid takes its input's size from
// `geometry`, if it can.
absl::StatusOr<HeadLayout> ResolveLayout(const HeadDescription& head, const DetectInputs& inputs,
                                         std::optional<int64_t> num_classes,
                                         const Geometry& geometry);

// Null for kNone.
const TensorView* TensorOf(Holder holder, const DetectInputs& inputs, int level);

}  // namespace tensord::kernels
