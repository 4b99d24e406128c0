#include "tensord/kernels/boxes/coding.h"

#include "tensord/kernels/arguments.h"

namespace tensord::kernels {

absl::StatusOr<BoxCoder> MakeCoder(Coding coding, std::optional<Quad> factors) {
  if (factors) {
    if (coding == Coding::kSqueezeDet) {
      return Invalid("variances and weights: expected none, since only ssd and rcnn have them");
    }
    for (const float factor : {factors->a, factors->b, factors->c, factors->d}) {
      TD_RETURN_IF_ERROR(CheckPositive(coding == Coding::kSsd ? "variances" : "weights", factor));
    }
  }
  switch (coding) {
    case Coding::kSsd:
      return BoxCoder{coding, factors.value_or(Quad{0.1F, 0.1F, 0.2F, 0.2F})};
    case Coding::kRcnn:
      return BoxCoder{coding, factors.value_or(Quad{10, 10, 5, 5}), std::log(1000.0F / 16)};
    default:
      return BoxCoder{coding};
  }
}

}  // namespace tensord::kernels
