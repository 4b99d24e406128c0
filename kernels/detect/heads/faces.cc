// Face detectors, which take their landmarks as a tensor of keypoints.
#include "tensord/kernels/detect/heads.h"

namespace tensord::kernels::heads::faces {

std::vector<HeadTraits> Presets() {
  const HeadTraits scrfd = {.name = "scrfd",
                            .suppress = {.score_threshold = 0.5F,
                                         .iou_threshold = 0.4F,
                                         .score_inclusive = true,
                                         .plus_one = true},
                            .geometry = {.resize = Resize::kTopLeftTruncated},
                            .description = {.parts = {Part::kScore},
                                            .batch_is_optional = true,
                                            .coding = BoxCoding::kLtrb,
                                            .in_anchor_sizes = true,
                                            .grid = {.strides = {8, 16, 32}, .per_cell = 2},
                                            .usual_input_size = Size{640, 640},
                                            .keypoint_values = 2,
                                            .maps_before_suppression = true}};

  const HeadTraits retinaface = {
      .name = "retinaface",
      .suppress = {.score_threshold = 0.05F,
                   .iou_threshold = 0.3F,
                   .plus_one = true,
                   .max_detections = 750},
      .description = {
          .parts = {Part::kScores},
          .background = Background::kFirst,
          .coding = BoxCoding::kSsd,
          .grid = {.strides = {8, 16, 32},
                   .offset = 0.5F,
                   .per_cell = 2,
                   .shapes = {{16, 16}, {32, 32}, {64, 64}, {128, 128}, {256, 256}, {512, 512}}},
          .keypoint_values = 2,
          .maps_before_suppression = true}};
  return {scrfd, retinaface};
}

}  // namespace tensord::kernels::heads::faces
