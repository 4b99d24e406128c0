// From a flat index to the places of an element in strided tensors.
#pragma once

#include <optional>

#include "tensord/core/tensor.h"
#include "tensord/kernels/portable.h"

namespace tensord::kernels {

// Divides a number from 0 to 2^62 with one multiplication.
class Divisor {
 public:
  Divisor() = default;
  // 0 counts as 1, since an empty tensor has nothing to divide.
  explicit Divisor(int64_t value);

  TD_PORTABLE int64_t value() const { return value_; }

  TD_PORTABLE int64_t Divide(int64_t number) const {
    const auto bits = static_cast<uint64_t>(number);
#ifdef __CUDA_ARCH__
    const uint64_t high = __umul64hi(bits, magic_);
#else
    const auto high = static_cast<uint64_t>(__uint128_t{bits} * magic_ >> 64);
#endif
    return static_cast<int64_t>((high + bits) >> shift_);
  }

  // Faster on a GPU, for a number and a value that are both below 2^31.
  TD_PORTABLE int32_t DivideNarrow(int32_t number) const {
    const auto bits = static_cast<uint32_t>(number);
    const uint32_t magic = static_cast<uint32_t>((magic_ - 1) >> 32) + 1;
    return static_cast<int32_t>((static_cast<uint32_t>(uint64_t{bits} * magic >> 32) + bits) >>
                                shift_);
  }

  // Leaves the quotient in `number`, and returns the remainder.
  template <typename Index>
  TD_PORTABLE Index Peel(Index& number) const {
    const Index quotient = sizeof(Index) == 4 ? DivideNarrow(number) : Divide(number);
    const Index remainder = number - quotient * static_cast<Index>(value_);
    number = quotient;
    return remainder;
  }

 private:
  int64_t value_ = 1;
  uint64_t magic_ = 0;
  int shift_ = 0;
};

// The axes of a shape, innermost first, with their strides in up to three tensors. Axes of size 1
// are dropped, and those that continue each other in every tensor are joined. One always remains.
struct Walk {
  // Tiling doubles the rank, and a copy may split an element into units.
  static constexpr int kMaxAxes = 2 * kMaxRank + 1;
  static constexpr int kMaxTensors = 3;

  Walk() = default;
  // The shape and the strides are outermost first.
  Walk(const Shape& shape, std::initializer_list<Shape> tensor_strides);

  TD_PORTABLE int64_t Offset(int tensor, int64_t index) const {
    int64_t offset = 0;
    for (int axis = 0; axis < rank - 1; ++axis) {
      offset += dims[axis].Peel(index) * strides[tensor][axis];
    }
    return offset + index * strides[tensor][rank - 1];
  }

  // How many elements from `index` on lie along the innermost axis.
  TD_PORTABLE int64_t RestOfLine(int64_t index) const {
    return dims[0].value() - dims[0].Peel(index);
  }

  int rank = 1;
  int64_t count = 1;
  Divisor dims[kMaxAxes];
  int64_t strides[kMaxTensors][kMaxAxes] = {};
};

// The strides of a dense row-major tensor, in elements.
Shape DenseStrides(const Shape& shape);

// The shape that both broadcast to, if there is one.
std::optional<Shape> BroadcastShapes(Shape a, Shape b);

// The strides with which a dense tensor of the shape `from` is read as one of the shape `to`.
Shape BroadcastStrides(const Shape& from, const Shape& to);

// A shape seen as [outer, length, inner], where `length` is that of one chosen axis.
struct Lines {
  Lines() = default;
  Lines(const Shape& shape, int axis);

  TD_PORTABLE int64_t count() const { return outer * inner; }

  int64_t outer = 1;
  int64_t length = 1;
  int64_t inner = 1;
};

}  // namespace tensord::kernels
