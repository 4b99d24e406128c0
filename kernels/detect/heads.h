// The heads that have names: what each one's tensors mean, and its model's own settings.
#pragma once

#include <string_view>

#include "tensord/core/tensor.h"
#include "tensord/kernels/boxes/coding.h"
#include "tensord/kernels/detect/description.h"
#include "tensord/kernels/suppress/rule.h"

namespace tensord::kernels {

// The heads that have scans of their own. FindHead() gives these and all the others.
enum class Head {
  kYolov8,
  kYolov5,
  kSsd,
  kSqueezeDet,
  kYoloPose,
  kYoloSeg,
  kYoloObb,
  kRcnn,
  kDetr,
};
inline constexpr int kHeadCount = static_cast<int>(Head::kDetr) + 1;

// The tensors of one level of a head. All but `predictions` may be null.
struct LevelInputs {
  const TensorView* predictions = nullptr;
  const TensorView* boxes = nullptr;
  const TensorView* objectness = nullptr;
  const TensorView* keypoints = nullptr;
};

// All but `predictions` may be null.
struct DetectInputs {
  int level_count() const { return 1 + static_cast<int>(more_levels.size()); }
  LevelInputs Level(int index) const {
    return index > 0 ? more_levels[index - 1]
                     : LevelInputs{predictions, boxes, objectness, keypoints};
  }

  const TensorView* predictions = nullptr;
  const TensorView* anchors = nullptr;       // [A, 4] as cx, cy, w, h
  const TensorView* boxes = nullptr;         // [B, A, 4]; rcnn: [B, A, 4C]
  const TensorView* proposals = nullptr;     // [B, A, 4] as corners
  const TensorView* protos = nullptr;        // [B, M, H, W]
  const TensorView* tile_offsets = nullptr;  // [B, 2]
  const TensorView* objectness = nullptr;    // [B, A] or [B, A, 1]
  const TensorView* keypoints = nullptr;     // [B, A, 2K] or [B, A, 3K]
  const TensorView* classes = nullptr;       // [B, A]
  const TensorView* counts = nullptr;        // [B]: the anchors in use; the rest are padding
  // For a head that has tensors for each level, those after the first.
  std::vector<LevelInputs> more_levels;
};

struct HeadShape {
  int64_t images = 0;
  int64_t anchors = 0;
  int64_t classes = 0;
  int64_t extras = 0;  // The values of an anchor's keypoints, mask coefficients or angle.
  int64_t cells = 0;   // H * W, if the predictions are one tensor with a grid.
};

struct HeadTraits {
  const char* name = "";
  // Checks the tensors against each other, and against the number of classes if that is given. Only
  // the heads of the enum have it.
  absl::StatusOr<HeadShape> (*shape_rule)(const DetectInputs&, std::optional<int64_t>) = nullptr;
  // These five follow from the description.
  bool takes_anchors = false;
  bool takes_boxes = false;
  bool takes_proposals = false;
  bool takes_protos = false;
  bool maps_before_suppression = false;
  // Defaults.
  bool multi_label = false;
  SuppressOptions suppress;
  Geometry geometry;
  std::optional<Quad> coding_factors;
  HeadDescription description;
};

const HeadTraits& TraitsOf(Head head);
// By a name such as "yolo-pose". Null if there is none.
const HeadTraits* FindHead(std::string_view name);

absl::StatusOr<HeadShape> CheckHead(Head head, const DetectInputs& inputs,
                                    std::optional<int64_t> num_classes);

}  // namespace tensord::kernels
