// From a detector's raw head to its detections.
#pragma once

#include "tensord/kernels/detect/heads.h"
#include "tensord/kernels/nms/nms.h"

namespace tensord::kernels {

struct DetectOptions {
  // The settings of the model's own post-processing.
  explicit DetectOptions(Head head);

  Head head;
  std::optional<int64_t> num_classes;
  bool multi_label;
  SuppressOptions suppress;
  Geometry geometry;
  std::optional<Quad> coding_factors;   // SSD's variances or R-CNN's weights.
  std::vector<int32_t> only_classes;    // Empty for all.
  std::vector<float> class_thresholds;  // One per class, in place of the score threshold.
  std::optional<Size> mask_size;        // By default that of the prototypes.
  // With tile offsets: how the tiles' detections are joined. Each tile is processed first.
  SuppressOptions across_tiles = {.method = Suppression::kMerge, .over_smaller = true};
};

struct DetectPlan {
  // The outputs have this many images of this many rows.
  int32_t images = 0;
  int32_t rows = 0;
  int32_t keypoints = 0;          // Per row.
  std::optional<Size> mask_size;  // Set if there are masks.

  Head head = Head::kYolov8;
  HeadShape shape;
  CandidateLayout layout;
  Rule rule;
  BoxCoder coder;
  Size input_size;
  std::vector<float> min_scores;  // Empty, or one per class.
  std::vector<ImageMap> maps;
  std::vector<ImageMap> keypoint_maps;
  std::optional<NmsPlan> across_tiles;
  // In order. If there are any, only these classes pass, and `min_scores` is empty.
  std::vector<int32_t> only_classes;
};

// The rectangle that an image's masks cover, in the coordinates of its boxes, and their size.
struct MaskGrid {
  Point first, last;
  float width, height;
};

// `selection.indices`, the anchors, must not be null. Each of the rest is needed where it applies.
struct DetectOutputs {
  Selection selection;
  int32_t* tiles = nullptr;        // [1, rows]
  float* keypoints = nullptr;      // [images, rows, keypoints, 3]
  uint8_t* masks = nullptr;        // [images, rows, height, ceil(width / 8)]
  MaskGrid* mask_grids = nullptr;  // [images]
};

// Checks all arguments. Reads the inputs' types and shapes, not their data.
absl::StatusOr<DetectPlan> PlanDetect(const DetectOptions& options, const DetectInputs& inputs);

absl::Status Detect(Context& context, const DetectPlan& plan, const DetectInputs& inputs,
                    const DetectOutputs& outputs);

// For callers that make room for the outputs as they go, when few of the plan's rows may be used.

// Scans the head, and returns a plan that has the same result but, if no image has enough
// candidates to fill them, fewer rows.
absl::StatusOr<DetectPlan> FitToCandidates(Context& context, DetectPlan plan,
                                           const DetectInputs& inputs);
// Detect is these two in turn. The first writes `selection` and `tiles`. The second writes the
// keypoints or masks of each image's first `rows` detections, into outputs that have that many
// rows.
absl::Status SelectDetections(Context& context, const DetectPlan& plan, const DetectInputs& inputs,
                              const DetectOutputs& outputs);
absl::Status WriteExtras(Context& context, const DetectPlan& plan, const DetectInputs& inputs,
                         const DetectOutputs& outputs, int32_t rows);

// About how many operations it takes to write one byte of a mask.
inline int64_t CostOfMaskByte(const DetectPlan& plan) { return 32 * (plan.shape.extras + 1); }

// The tiles' detections as the inputs of Nms. `selection` may be empty, for planning.
struct TileDetections {
  TileDetections(const DetectPlan& plan, const Selection& selection);

  NmsInputs AsInputs(const TensorView* offsets) const {
    return {&boxes, &scores, &classes, &counts, offsets};
  }

  TensorView boxes, scores, classes, counts;
};

}  // namespace tensord::kernels
