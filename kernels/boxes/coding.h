// How detectors encode a box as four deltas against an anchor.
#pragma once

#include <optional>

#include "tensord/core/status.h"
#include "tensord/kernels/boxes/box.h"

namespace tensord::kernels {

enum class Coding { kSqueezeDet, kSsd, kRcnn };

struct BoxCoder {
  Coding coding = Coding::kSqueezeDet;
  Quad factors = {1, 1, 1,
                  1};  // SSD's variances, which multiply, or R-CNN's weights, which divide.
  float max_size_delta = kInfinity;

  // `anchor` is cx, cy, w, h.
  TD_PORTABLE Box Decode(Quad delta, const Quad& anchor) const {
    if (coding == Coding::kRcnn) {
      delta = {delta.a / factors.a, delta.b / factors.b, delta.c / factors.c, delta.d / factors.d};
    } else {
      delta = {delta.a * factors.a, delta.b * factors.b, delta.c * factors.c, delta.d * factors.d};
    }
    return ToCorners({anchor.a + delta.a * anchor.c, anchor.b + delta.b * anchor.d,
                      anchor.c * Growth(delta.c), anchor.d * Growth(delta.d)},
                     BoxFormat::kCxcywh);
  }

  TD_PORTABLE float Growth(float delta) const {
    const float clamped = Min(delta, max_size_delta);
    const float exponential = Exp(clamped);
    return coding == Coding::kSqueezeDet && clamped >= 1 ? clamped * 2.71828183F : exponential;
  }
};

// Without `factors`, the coding's usual ones.
absl::StatusOr<BoxCoder> MakeCoder(Coding coding, std::optional<Quad> factors);

}  // namespace tensord::kernels
