// The detectors of torchvision.
#include "tensord/kernels/detect/heads.h"

namespace tensord::kernels::heads::torchvision {
namespace {

// Three aspect ratios, at each of three sizes a third of an octave apart. Half a side is a whole
// number.
void AddRetinaNetShapes(int32_t base, std::vector<Point>& shapes) {
  const auto even = [](double side) { return static_cast<float>(2 * std::nearbyint(side / 2)); };
  for (const double ratio : {0.5, 1.0, 2.0}) {
    for (const double octaves : {0.0, 1.0 / 3, 2.0 / 3}) {
      const double size = std::floor(base * std::exp2(octaves));
      shapes.push_back({even(size / std::sqrt(ratio)), even(size * std::sqrt(ratio))});
    }
  }
}

}  // namespace

std::vector<HeadTraits> Presets() {
  const HeadTraits rcnn = {
      .name = "rcnn",
      .multi_label = true,
      .suppress = {.score_threshold = 0.05F, .iou_threshold = 0.5F, .max_detections = 100},
      .geometry = {.clip = true},
      .description = {.parts = {Part::kScores},
                      .activation = Activation::kSoftmax,
                      .background = Background::kFirst,
                      .coding = BoxCoding::kRcnn,
                      .box_per_class = true,
                      .least_side = 0.01F,
                      .maps_before_suppression = true}};

  const HeadTraits fcos = {
      .name = "fcos",
      .multi_label = true,
      .suppress = {.score_threshold = 0.2F, .iou_threshold = 0.6F, .max_detections = 100},
      .geometry = {.resize = Resize::kShortSide, .clip = true},
      .description = {.parts = {Part::kScores},
                      .activation = Activation::kSigmoid,
                      .objectness = ObjectnessRule::kRootOfProduct,
                      .coding = BoxCoding::kLtrb,
                      .in_anchor_sizes = true,
                      .grid = {.strides = {8, 16, 32, 64, 128}, .fitted = true},
                      .max_per_level = 1000,
                      .maps_before_suppression = true}};

  HeadTraits retinanet = fcos;
  retinanet.name = "retinanet";
  retinanet.suppress = {.score_threshold = 0.05F, .iou_threshold = 0.5F, .max_detections = 300};
  retinanet.coding_factors = Quad{1, 1, 1, 1};
  retinanet.description.objectness = ObjectnessRule::kProduct;
  retinanet.description.coding = BoxCoding::kRcnn;
  AnchorGrid& grid = retinanet.description.grid;
  grid.per_cell = 9;
  for (const int32_t stride : grid.strides) AddRetinaNetShapes(4 * stride, grid.shapes);
  return {rcnn, retinanet, fcos};
}

}  // namespace tensord::kernels::heads::torchvision
