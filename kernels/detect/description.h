// What a detector's output tensors mean. Every head that has a name is one of these descriptions.
#pragma once

#include <algorithm>
#include <optional>
#include <vector>

#include <absl/container/inlined_vector.h>

#include "tensord/kernels/boxes/image_map.h"

namespace tensord::kernels {

// Where a tensor has the V values of each anchor. With K anchors in each cell of a grid, the axis
// of the values has K V entries.
enum class Layout {
  kChannelsFirst,  // [B, V, A] or [B, K V, H, W]
  kChannelsLast,   // [B, A, V] or [B, H, W, K V]
};

// A run of an anchor's values.
enum class Part {
  kBox,
  kObjectness,
  kScores,  // One for each class.
  kScore,   // One, of the class that kClass gives.
  kClass,
  kKeypoints,
  kMask,  // The coefficients of the prototypes.
  kAngle,
};

// A head that has an activation also takes the sigmoid of its objectness.
enum class Activation { kNone, kSigmoid, kSoftmax };

// Which of the scores is for no object. Classes keep their places as their ids.
enum class Background { kNone, kFirst, kLast };

enum class ObjectnessRule { kProduct, kRootOfProduct };

enum class BoxCoding {
  kXyxy,
  kXywh,
  kCxcywh,
  kYxyx,
  // The rest need anchors, from a tensor or from the grid.
  kLtrb,     // The distances of the four sides from the anchor's centre.
  kDfl,      // For each side, logits for a distance of 0, 1, 2... anchor sizes.
  kCellExp,  // The centre's offset and the logarithm of the size, in anchor sizes.
  kSsd,
  kRcnn,
  kSqueezeDet,
};

// The anchors of a head that has no tensor of them. Each stride makes a level, which has a cell for
// each stride of the input's width and height, rounded up. Anchors go by level, row, column and
// then shape.
struct AnchorGrid {
  absl::InlinedVector<int32_t, 6> strides;
  float offset = 0;  // Of the first centre, in strides.
  int32_t per_cell = 1;
  // The width and height of each level's anchors. By default they are the level's stride.
  std::vector<Point> shapes;
  // If set, centres are spaced by the input's size divided by the number of cells, rounded down,
  // instead of by the stride.
  bool fitted = false;
};

struct HeadDescription {
  bool Has(Part part) const { return std::ranges::find(parts, part) != parts.end(); }
  bool needs_anchors() const { return coding >= BoxCoding::kLtrb; }

  Layout layout = Layout::kChannelsLast;
  // Of the predictions, in order. A part that is given as a tensor of its own is not among them.
  absl::InlinedVector<Part, 6> parts = {Part::kBox, Part::kScores};
  // In [B, K V, H, W], the channels hold each part for all K anchors, and not each anchor's parts.
  bool grouped_by_part = false;
  bool batch_is_optional = false;  // [A, 1] is the scores of one image.

  Activation activation = Activation::kNone;
  Background background = Background::kNone;
  ObjectnessRule objectness = ObjectnessRule::kProduct;

  BoxCoding coding = BoxCoding::kXyxy;
  int32_t dfl_bins = 16;
  bool in_anchor_sizes = false;  // For kLtrb, whose distances are otherwise in the input's units.
  bool box_per_class = false;
  AnchorGrid grid;
  // For a head whose geometry has no input size, and whose tensors do not tell it.
  std::optional<Size> usual_input_size;

  int32_t keypoint_values = 3;
  Layout protos_layout = Layout::kChannelsFirst;

  std::optional<int64_t> max_per_level;  // Of candidates.
  float least_side = 0;                  // A box with a shorter side is no candidate.
  bool maps_before_suppression = false;
};

}  // namespace tensord::kernels
