#pragma once

#include "tensord/kernels/context.h"
#include "tensord/kernels/elements/source.h"

namespace tensord::kernels {

// About how many operations it takes to quantise one value.
inline constexpr int64_t kCostOfEncoding = 32;

// Integers that stand for themselves times a scale. The other quantised types hold their own.
constexpr bool TakesScales(DType dtype) {
  return dtype == DType::kI4 || dtype == DType::kI8 || dtype == DType::kI16;
}

constexpr bool IsQuantized(DType dtype) { return IsPacked(dtype) || TakesScales(dtype); }

// A quantised tensor. Each scale covers an equal stretch of its elements.
struct Quantized {
  Quantized(const TensorView& tensor, const TensorView* scale_tensor);

  const uint8_t* data;
  DType dtype;
  Floats scales;
  Divisor group;
};

// `scales` is f32, or null if the type of `out` takes none. A value that is not finite, or too
// large for an f16 scale, raises `bad_value` with its index.
absl::Status Quantize(Context& context, const TensorView& input, DataFault* bad_value,
                      const TensorView& out, const TensorView* scales);

// Fills `out` from the element `first` on.
absl::Status Dequantize(Context& context, const Quantized& input, int64_t first,
                        const TensorView& out);

// out = alpha * rows * transpose(weights) + beta * out, straight from the packed weights.
struct PackedProduct {
  // Whether MultiplyPacked supports this product. It reads the weights once for each row, so it
  // suits only a few rows.
  bool IsDirect() const;

  Elements rows;      // [row_count, depth] of f32, f16 or bf16.
  Quantized weights;  // [columns, depth].
  Elements out;
  int64_t row_count;
  int64_t columns;
  int64_t depth;
  float alpha;
  float beta;
};

absl::Status MultiplyPacked(Context& context, const PackedProduct& product);

}  // namespace tensord::kernels
