#include "tensord/kernels/detect/heads.h"

#include <array>

#include "tensord/kernels/arguments.h"

namespace tensord::kernels {
namespace {

using Classes = std::optional<int64_t>;
using ShapeOr = absl::StatusOr<HeadShape>;

absl::Status WrongPredictions(const DetectInputs& inputs, const char* layout, Classes classes) {
  const std::string rule = classes ? absl::StrCat(" with C = ", *classes) : " with C >= 1";
  return WrongShape("predictions", layout + rule, *inputs.predictions);
}

// A head of rank 3 with `others` values besides the class scores along `axis`.
ShapeOr AnchorsAndValues(const DetectInputs& inputs, Classes classes, const char* layout, int axis,
                         int64_t others) {
  const TensorSpec& spec = inputs.predictions->spec;
  if (spec.rank() != 3) return WrongPredictions(inputs, layout, classes);
  const HeadShape shape = {spec.dim(0), spec.dim(3 - axis), spec.dim(axis) - others};
  if (shape.classes < 1 || shape.classes != classes.value_or(shape.classes)) {
    return WrongPredictions(inputs, layout, classes);
  }
  return shape;
}

// A YOLO head with its last two axes swapped has a valid shape too, and would decode to nonsense.
ShapeOr YoloShape(const DetectInputs& inputs, Classes classes, const char* layout, int axis,
                  int64_t others) {
  TD_ASSIGN_OR_RETURN(HeadShape shape, AnchorsAndValues(inputs, classes, layout, axis, others));
  constexpr int64_t kPlausibleClasses = 2000;
  if (!classes && shape.classes > kPlausibleClasses && shape.classes > shape.anchors) {
    return Invalid(WrongShape("predictions", layout, *inputs.predictions).message(),
                   ", which looks transposed; set num_classes if it has ", shape.classes,
                   " classes");
  }
  if (axis == 1) shape.extras = others - 4;
  return shape;
}

ShapeOr Yolov8Shape(const DetectInputs& inputs, Classes classes) {
  return YoloShape(inputs, classes, "[B, 4+C, A]", 1, 4);
}

ShapeOr Yolov5Shape(const DetectInputs& inputs, Classes classes) {
  return YoloShape(inputs, classes, "[B, A, 5+C]", 2, 5);
}

ShapeOr YoloObbShape(const DetectInputs& inputs, Classes classes) {
  return YoloShape(inputs, classes, "[B, 4+C+1, A]", 1, 5);
}

ShapeOr YoloPoseShape(const DetectInputs& inputs, Classes classes) {
  const TensorSpec& spec = inputs.predictions->spec;
  const int64_t count = classes.value_or(1);
  const int64_t extras = spec.rank() == 3 ? spec.dim(1) - 4 - count : 0;
  if (extras < 3 || extras % 3 != 0) return WrongPredictions(inputs, "[B, 4+C+3K, A]", count);
  return HeadShape{spec.dim(0), spec.dim(2), count, extras};
}

ShapeOr YoloSegShape(const DetectInputs& inputs, Classes classes) {
  if (inputs.protos == nullptr) return YoloShape(inputs, classes, "[B, 4+C+32, A]", 1, 36);
  const TensorSpec& protos = inputs.protos->spec;
  if (protos.rank() != 4 || protos.dim(1) < 1 || protos.dim(2) < 1 || protos.dim(3) < 1) {
    return WrongShape("protos", "[B, M, H, W] with M, H, W >= 1", *inputs.protos);
  }
  const std::string layout = absl::StrCat("[B, 4+C+", protos.dim(1), ", A]");
  TD_ASSIGN_OR_RETURN(const HeadShape shape,
                      YoloShape(inputs, classes, layout.c_str(), 1, 4 + protos.dim(1)));
  if (protos.dim(0) != shape.images) {
    return WrongShape("protos", absl::StrCat("[", shape.images, ", M, H, W]"), *inputs.protos);
  }
  return shape;
}

ShapeOr SsdShape(const DetectInputs& inputs, Classes classes) {
  TD_ASSIGN_OR_RETURN(const HeadShape shape,
                      AnchorsAndValues(inputs, classes, "[B, A, 4+C]", 2, 4));
  TD_RETURN_IF_ERROR(CheckShape("anchors", *inputs.anchors, {shape.anchors, 4}));
  return shape;
}

ShapeOr SqueezeDetShape(const DetectInputs& inputs, Classes classes) {
  constexpr const char* kLayout = "[B, K(C+5), H, W]";
  const TensorSpec& spec = inputs.predictions->spec;
  if (spec.rank() != 4 || spec.dim(2) * spec.dim(3) == 0) {
    return WrongPredictions(inputs, kLayout, classes);
  }
  const int64_t cells = spec.dim(2) * spec.dim(3);
  const TensorSpec& anchors = inputs.anchors->spec;
  if (anchors.rank() != 2 || anchors.dim(1) != 4 || anchors.dim(0) == 0 ||
      anchors.dim(0) % cells != 0) {
    return WrongShape("anchors", absl::StrCat("[", cells, " K, 4]"), *inputs.anchors);
  }
  const int64_t shapes = anchors.dim(0) / cells;
  const int64_t count = spec.dim(1) / shapes - 5;
  if (spec.dim(1) % shapes != 0 || count < 1 || count != classes.value_or(count)) {
    const std::string layout = absl::StrCat(kLayout, " for K = ", shapes, " anchors a cell,");
    return WrongPredictions(inputs, layout.c_str(), classes);
  }
  return HeadShape{
      .images = spec.dim(0), .anchors = anchors.dim(0), .classes = count, .cells = cells};
}

ShapeOr RcnnShape(const DetectInputs& inputs, Classes classes) {
  TD_ASSIGN_OR_RETURN(const HeadShape shape, AnchorsAndValues(inputs, classes, "[B, R, C]", 2, 0));
  TD_RETURN_IF_ERROR(
      CheckShape("boxes", *inputs.boxes, {shape.images, shape.anchors, 4 * shape.classes}));
  TD_RETURN_IF_ERROR(CheckShape("proposals", *inputs.proposals, {shape.images, shape.anchors, 4}));
  return shape;
}

ShapeOr DetrShape(const DetectInputs& inputs, Classes classes) {
  TD_ASSIGN_OR_RETURN(const HeadShape shape,
                      AnchorsAndValues(inputs, classes, "[B, Q, C+1]", 2, 1));
  TD_RETURN_IF_ERROR(CheckShape("boxes", *inputs.boxes, {shape.images, shape.anchors, 4}));
  return shape;
}

HeadTraits Yolo(const char* name, decltype(HeadTraits::shape_rule) shape_rule) {
  return {.name = name,
          .shape_rule = shape_rule,
          .suppress = {.score_threshold = 0.25F, .iou_threshold = 0.7F, .max_detections = 300},
          .geometry = {.resize = Resize::kLetterbox, .input_size = Size{640, 640}, .clip = true}};
}

HeadTraits MakeTraits(Head head) {
  HeadTraits traits;
  switch (head) {
    case Head::kYolov8:
      return Yolo("yolov8", Yolov8Shape);
    case Head::kYoloPose:
      return Yolo("yolo-pose", YoloPoseShape);
    case Head::kYoloSeg:
      traits = Yolo("yolo-seg", YoloSegShape);
      traits.takes_protos = true;
      break;
    case Head::kYoloObb:
      traits = Yolo("yolo-obb", YoloObbShape);
      traits.geometry.clip = false;
      break;
    case Head::kYolov5:
      traits = Yolo("yolov5", Yolov5Shape);
      traits.suppress.iou_threshold = 0.45F;
      traits.geometry.resize = Resize::kExactLetterbox;
      break;
    case Head::kSsd:
      return {.name = "ssd",
              .shape_rule = SsdShape,
              .takes_anchors = true,
              .multi_label = true,
              .suppress = {.score_threshold = 0.5F, .iou_threshold = 0.45F, .max_detections = 200},
              .geometry = {.resize = Resize::kFractions}};
    case Head::kSqueezeDet:
      return {
          .name = "squeezedet",
          .shape_rule = SqueezeDetShape,
          .takes_anchors = true,
          .maps_before_suppression = true,
          .suppress = {.method = Suppression::kFast, .iou_threshold = 0.4F, .max_candidates = 64},
          .geometry = {.input_size = Size{1248, 384}, .clip = true, .clip_to_last_pixel = true}};
    case Head::kRcnn:
      return {.name = "rcnn",
              .shape_rule = RcnnShape,
              .takes_boxes = true,
              .takes_proposals = true,
              .maps_before_suppression = true,
              .multi_label = true,
              .suppress = {.score_threshold = 0.05F, .iou_threshold = 0.5F, .max_detections = 100},
              .geometry = {.clip = true}};
    case Head::kDetr:
      return {.name = "detr",
              .shape_rule = DetrShape,
              .takes_boxes = true,
              .suppress = {.method = Suppression::kNone,
                           .score_threshold = 0.5F,
                           .max_detections = 100},
              .geometry = {.resize = Resize::kFractions}};
  }
  return traits;
}

absl::Status CheckOperand(const char* name, const TensorView* tensor, bool taken, bool needed) {
  if (tensor == nullptr) {
    return needed ? Invalid(name, ": expected a tensor, got none") : absl::OkStatus();
  }
  if (!taken) return Invalid(name, ": expected none for this head, got ", tensor->spec.ToString());
  return CheckFloats(name, *tensor);
}

}  // namespace

const HeadTraits& TraitsOf(Head head) {
  static const auto* const all = [] {
    auto* traits = new std::array<HeadTraits, kHeadCount>;
    for (size_t i = 0; i < traits->size(); ++i) (*traits)[i] = MakeTraits(static_cast<Head>(i));
    return traits;
  }();
  return (*all)[static_cast<int>(head)];
}

absl::StatusOr<HeadShape> CheckHead(Head head, const DetectInputs& inputs,
                                    std::optional<int64_t> num_classes) {
  const HeadTraits& t = TraitsOf(head);
  TD_RETURN_IF_ERROR(CheckOperand("predictions", inputs.predictions, true, true));
  TD_RETURN_IF_ERROR(CheckOperand("anchors", inputs.anchors, t.takes_anchors, t.takes_anchors));
  TD_RETURN_IF_ERROR(CheckOperand("boxes", inputs.boxes, t.takes_boxes, t.takes_boxes));
  TD_RETURN_IF_ERROR(
      CheckOperand("proposals", inputs.proposals, t.takes_proposals, t.takes_proposals));
  TD_RETURN_IF_ERROR(CheckOperand("protos", inputs.protos, t.takes_protos, false));
  if (num_classes && *num_classes < 1) {
    return Invalid("num_classes: expected 1 or more, got ", *num_classes);
  }
  return t.shape_rule(inputs, num_classes);
}

}  // namespace tensord::kernels
