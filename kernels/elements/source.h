#pragma once

#include <array>

#include "tensord/kernels/context.h"
#include "tensord/kernels/elements/convert.h"
#include "tensord/kernels/elements/scalar.h"
#include "tensord/kernels/elements/walk.h"

namespace tensord::kernels {

inline Elements ElementsOf(const TensorView& tensor) { return {tensor.data, tensor.spec.dtype()}; }

// An operand that is read in some shape: a tensor with a stride for each axis, or a number.
struct Source {
  // NOLINTNEXTLINE(google-explicit-constructor)
  Source(Scalar value = {}) : number(value) {}
  Source(Elements first, Shape steps) : elements(first), strides(std::move(steps)) {}
  // `tensor` broadcasts to `shape`.
  Source(const TensorView& tensor, const Shape& shape)
      : Source(ElementsOf(tensor), BroadcastStrides(tensor.spec.shape(), shape)) {}
  explicit Source(const TensorView& tensor) : Source(tensor, tensor.spec.shape()) {}

  bool is_number() const { return elements.data == nullptr; }

  Elements elements;
  Shape strides;
  Scalar number;
};

using Sources = std::array<Source, Walk::kMaxTensors>;

// A tensor in scratch memory.
struct Temporary : TensorView {
  Buffer buffer;
};

inline absl::StatusOr<Temporary> MakeTemporary(Context& context, DType dtype, const Shape& shape) {
  TD_ASSIGN_OR_RETURN(TensorSpec spec, TensorSpec::Make(dtype, shape));
  TD_ASSIGN_OR_RETURN(Buffer buffer, context.Allocate(spec.bytes()));
  return Temporary{{std::move(spec), buffer.get()}, std::move(buffer)};
}

}  // namespace tensord::kernels
