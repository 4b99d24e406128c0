// SqueezeDet, with the input size of its KITTI model.
#include "tensord/kernels/detect/heads.h"

namespace tensord::kernels::heads::squeezedet {

std::vector<HeadTraits> Presets() {
  return {{.name = "squeezedet",
           .suppress = {.method = Suppression::kFast, .iou_threshold = 0.4F, .max_candidates = 64},
           .geometry = {.input_size = Size{1248, 384}, .clip = true, .clip_to_last_pixel = true},
           .description = {.layout = Layout::kChannelsFirst,
                           .parts = {Part::kScores, Part::kObjectness, Part::kBox},
                           .grouped_by_part = true,
                           .activation = Activation::kSoftmax,
                           .coding = BoxCoding::kSqueezeDet,
                           .maps_before_suppression = true}}};
}

}  // namespace tensord::kernels::heads::squeezedet
