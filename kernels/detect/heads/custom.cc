// A start for describing any other head: corners in input pixels, then a probability for each
// class.
#include "tensord/kernels/detect/heads.h"

namespace tensord::kernels::heads::custom {

std::vector<HeadTraits> Presets() {
  return {{.name = "custom",
           .suppress = {.score_threshold = 0.25F, .iou_threshold = 0.5F, .max_detections = 300},
           .geometry = {.clip = true}}};
}

}  // namespace tensord::kernels::heads::custom
