// Ultralytics' YOLOv8 and its successors.
#include "tensord/kernels/detect/heads.h"

namespace tensord::kernels::heads::ultralytics {

std::vector<HeadTraits> Presets() {
  const HeadTraits detect = {
      .name = "yolov8",
      .suppress = {.score_threshold = 0.25F, .iou_threshold = 0.7F, .max_detections = 300},
      .geometry = {.resize = Resize::kLetterbox, .input_size = Size{640, 640}, .clip = true},
      .description = {.layout = Layout::kChannelsFirst,
                      .coding = BoxCoding::kCxcywh,
                      .grid = {.strides = {8, 16, 32}, .offset = 0.5F}}};
  const auto with = [&](const char* name, Part extras) {
    HeadTraits traits = detect;
    traits.name = name;
    traits.description.parts.push_back(extras);
    return traits;
  };
  HeadTraits rotated = with("yolo-obb", Part::kAngle);
  rotated.geometry.clip = false;

  // What the last convolutions give, as exports for edge devices leave it.
  HeadTraits raw = detect;
  raw.name = "yolo-dfl";
  raw.geometry = {.resize = Resize::kLetterboxPerAxis, .clip = true};
  raw.description.activation = Activation::kSigmoid;
  raw.description.coding = BoxCoding::kDfl;
  raw.description.usual_input_size = Size{640, 640};

  // YOLOv10, YOLO26, and exports that hold their own NMS.
  const HeadTraits end_to_end = {
      .name = "yolo-end2end",
      .suppress = {.method = Suppression::kNone, .score_threshold = 0.25F},
      .geometry = {.resize = Resize::kLetterboxPerAxis, .input_size = Size{640, 640}, .clip = true},
      .description = {.parts = {Part::kBox, Part::kScore, Part::kClass}}};

  return {
      detect,    with("yolo-pose", Part::kKeypoints), with("yolo-seg", Part::kMask), rotated, raw,
      end_to_end};
}

}  // namespace tensord::kernels::heads::ultralytics
