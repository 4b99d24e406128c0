// YOLOX, as it is exported by default: with probabilities, and with boxes that are not decoded.
#include "tensord/kernels/detect/heads.h"

namespace tensord::kernels::heads::yolox {

std::vector<HeadTraits> Presets() {
  return {{.name = "yolox",
           .suppress = {.score_threshold = 0.3F,
                        .iou_threshold = 0.45F,
                        .plus_one = true,
                        .class_agnostic = true},
           .geometry = {.resize = Resize::kTopLeft},
           .description = {.parts = {Part::kBox, Part::kObjectness, Part::kScores},
                           .coding = BoxCoding::kCellExp,
                           .grid = {.strides = {8, 16, 32}},
                           .usual_input_size = Size{640, 640},
                           .maps_before_suppression = true}}};
}

}  // namespace tensord::kernels::heads::yolox
