// YOLOv5, and YOLOv7 without its NMS.
#include "tensord/kernels/detect/heads.h"

namespace tensord::kernels::heads::yolov5 {

std::vector<HeadTraits> Presets() {
  const HeadTraits detect = {
      .name = "yolov5",
      .suppress = {.score_threshold = 0.25F, .iou_threshold = 0.45F, .max_detections = 300},
      .geometry = {.resize = Resize::kExactLetterbox, .input_size = Size{640, 640}, .clip = true},
      .description = {.parts = {Part::kBox, Part::kObjectness, Part::kScores},
                      .coding = BoxCoding::kCxcywh,
                      .grid = {.strides = {8, 16, 32}, .per_cell = 3}}};
  HeadTraits segment = detect;
  segment.name = "yolov5-seg";
  segment.description.parts.push_back(Part::kMask);
  return {detect, segment};
}

}  // namespace tensord::kernels::heads::yolov5
