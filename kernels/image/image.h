#pragma once

#include "tensord/kernels/context.h"
#include "tensord/kernels/elements/source.h"

namespace tensord::kernels {

// M x + b, in f32. Each matrix and each offset covers an equal share of the pixels.
struct PixelTransform {
  Floats matrices;  // [matrix_count, out channels, in channels]
  int64_t matrix_count;
  Floats offsets;  // [offset_count, out channels]; null for `common_offset`.
  int64_t offset_count;
  float common_offset;
};

// The channels are the last axis of both tensors.
absl::Status LinearTransform(Context& context, const PixelTransform& transform,
                             const TensorView& image, const TensorView& out);

// `out` is [samples..., channels]. Sample s is the element `first + s * stride` of `activations`.
absl::Status VisualizeActivation(Context& context, const TensorView& activations, int64_t first,
                                 int64_t stride, const TensorView& out);

}  // namespace tensord::kernels
