// From a detector's raw head to its detections.
#pragma once

#include "tensord/kernels/detect/head_layout.h"
#include "tensord/kernels/detect/mismatch.h"
#include "tensord/kernels/nms/nms.h"

namespace tensord::kernels {

// What to do if a head's shape or data contradicts its description.
enum class OnMismatch { kIgnore, kWarn, kFail };

// A stored number stands for (number - zero_point) * scale.
struct Dequantization {
  float scale = 1;
  float zero_point = 0;
};

struct DetectOptions {
  // The settings of the model's own post-processing. A mismatch is a warning.
  explicit DetectOptions(Head head);
  // The same for what FindHead() gives. A mismatch is an error.
  explicit DetectOptions(const HeadTraits& traits);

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
  std::optional<HeadDescription> description;  // In place of that of `head`.
  // Either one entry or one per tensor. A single entry applies to every integer tensor, or to all
  // tensors if none is an integer. The order of tensors is: the predictions of each level, likewise
  // the boxes, objectness and keypoints, then the protos.
  std::vector<Dequantization> dequantize;
  OnMismatch on_mismatch = OnMismatch::kWarn;
};

struct DetectPlan {
  // The outputs have this many images of this many rows.
  int32_t images = 0;
  int32_t rows = 0;
  int32_t keypoints = 0;          // Per row.
  std::optional<Size> mask_size;  // Set if there are masks.

  Head head = Head::kYolov8;  // Whose scan to use, if `has_own_scan`.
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

  bool has_own_scan = false;
  HeadDescription description;
  HeadLayout places;
  bool in_fractions = false;
  // If class ids come from the data, they must be below this. `shape.classes` is then the length of
  // the table of thresholds.
  int32_t class_limit = 0;
  std::vector<Dequantization> dequantize;  // Empty, or one for each tensor.
  OnMismatch on_mismatch = OnMismatch::kIgnore;
  Expectations expected;
  std::vector<std::string> warnings;  // Mismatches found from the shapes.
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
  // Host memory that receives the mismatches found in the data.
  std::vector<std::string>* warnings = nullptr;
};

// Checks all arguments. Reads the inputs' types and shapes, not their data.
absl::StatusOr<DetectPlan> PlanDetect(const DetectOptions& options, const DetectInputs& inputs);

absl::Status Detect(Context& context, const DetectPlan& plan, const DetectInputs& inputs,
                    const DetectOutputs& outputs);

// For callers that make room for the outputs as they go, when few of the plan's rows may be used.

// Scans the head, and returns a plan with the same result. Its rows are reduced if no image has
// enough candidates to fill them.
absl::StatusOr<DetectPlan> FitToCandidates(Context& context, DetectPlan plan,
                                           const DetectInputs& inputs);
// Detect() calls the next three functions in order. SelectDetections() writes `selection` and
// `tiles`. WriteExtras() writes the keypoints or masks of each image's first `rows` detections,
// into outputs that have that many rows.
absl::Status SelectDetections(Context& context, const DetectPlan& plan, const DetectInputs& inputs,
                              const DetectOutputs& outputs);
absl::Status WriteExtras(Context& context, const DetectPlan& plan, const DetectInputs& inputs,
                         const DetectOutputs& outputs, int32_t rows);
// Waits for the queued work, unless mismatches are ignored or `outputs` takes no warnings.
absl::Status ReportMismatches(Context& context, const DetectPlan& plan,
                              const DetectOutputs& outputs);

// After SelectDetections without tiles, waits and gives the most detections of any image. That
// exceeds the plan's rows if they were too few.
absl::StatusOr<int32_t> MostSurvivors(Context& context, const DetectPlan& plan);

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
