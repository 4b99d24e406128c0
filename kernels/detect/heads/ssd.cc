// SSD, with anchors that are fractions of the input.
#include "tensord/kernels/detect/heads.h"

namespace tensord::kernels::heads::ssd {

std::vector<HeadTraits> Presets() {
  return {
      {.name = "ssd",
       .multi_label = true,
       .suppress = {.score_threshold = 0.5F, .iou_threshold = 0.45F, .max_detections = 200},
       .geometry = {.resize = Resize::kFractions},
       .description = {
           .background = Background::kFirst, .coding = BoxCoding::kSsd, .grid = {.offset = 0.5F}}}};
}

}  // namespace tensord::kernels::heads::ssd
