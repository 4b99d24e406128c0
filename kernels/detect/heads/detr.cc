// Detection transformers, which have logits and boxes for each query and need no suppression.
#include "tensord/kernels/detect/heads.h"

namespace tensord::kernels::heads::detr {

std::vector<HeadTraits> Presets() {
  // DETR and YOLOS.
  const HeadTraits softmax = {
      .name = "detr",
      .suppress = {.method = Suppression::kNone, .score_threshold = 0.5F, .max_detections = 100},
      .geometry = {.resize = Resize::kFractions},
      .description = {.parts = {Part::kScores},
                      .activation = Activation::kSoftmax,
                      .background = Background::kLast,
                      .coding = BoxCoding::kCxcywh}};

  // RT-DETR, D-FINE, RF-DETR and OWL-ViT.
  HeadTraits sigmoid = softmax;
  sigmoid.name = "detr-sigmoid";
  sigmoid.multi_label = true;
  sigmoid.suppress.max_detections = 300;
  sigmoid.description.activation = Activation::kSigmoid;
  sigmoid.description.background = Background::kNone;
  return {softmax, sigmoid};
}

}  // namespace tensord::kernels::heads::detr
