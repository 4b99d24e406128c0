// The detector heads: what each one's tensors mean, and its model's own settings.
#pragma once

#include "tensord/core/tensor.h"
#include "tensord/kernels/boxes/coding.h"
#include "tensord/kernels/boxes/image_map.h"
#include "tensord/kernels/suppress/rule.h"

namespace tensord::kernels {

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

// All but `predictions` may be null.
struct DetectInputs {
  const TensorView* predictions = nullptr;
  const TensorView* anchors = nullptr;       // ssd, squeezedet: [A, 4]
  const TensorView* boxes = nullptr;         // rcnn: [B, R, 4C]; detr: [B, Q, 4]
  const TensorView* proposals = nullptr;     // rcnn: [B, R, 4]
  const TensorView* protos = nullptr;        // yolo-seg: [B, M, H, W]
  const TensorView* tile_offsets = nullptr;  // [B, 2]
};

struct HeadShape {
  int64_t images = 0;
  int64_t anchors = 0;
  int64_t classes = 0;
  int64_t extras = 0;  // YOLO's rows after the classes: keypoints, mask coefficients or an angle.
  int64_t cells = 0;   // SqueezeDet's H * W.
};

struct HeadTraits {
  const char* name = "";
  // Checks the tensors against each other, and against the number of classes if that is given.
  absl::StatusOr<HeadShape> (*shape_rule)(const DetectInputs&, std::optional<int64_t>) = nullptr;
  bool takes_anchors = false;
  bool takes_boxes = false;
  bool takes_proposals = false;
  bool takes_protos = false;
  bool maps_before_suppression = false;
  // Defaults.
  bool multi_label = false;
  SuppressOptions suppress;
  Geometry geometry;
};

const HeadTraits& TraitsOf(Head head);

absl::StatusOr<HeadShape> CheckHead(Head head, const DetectInputs& inputs,
                                    std::optional<int64_t> num_classes);

}  // namespace tensord::kernels
