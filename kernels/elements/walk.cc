#include "tensord/kernels/elements/walk.h"

namespace tensord::kernels {

Divisor::Divisor(int64_t value) : value_(Max<int64_t>(value, 1)), shift_(BitsFor(value_)) {
  // 2^(64 + shift) / value, rounded up, is 2^64 + magic.
  const __uint128_t excess = (__uint128_t{1} << shift_) - value_;
  magic_ = static_cast<uint64_t>((excess << 64) / value_) + 1;
}

Walk::Walk(const Shape& shape, std::initializer_list<Shape> tensor_strides) : rank(0) {
  int64_t sizes[kMaxAxes] = {1};
  for (auto axis = std::ssize(shape) - 1; axis >= 0; --axis) {
    count *= shape[axis];
    if (shape[axis] == 1) continue;
    bool continues = rank > 0;
    int tensor = 0;
    for (const Shape& own : tensor_strides) {
      continues = continues && own[axis] == strides[tensor][rank - 1] * sizes[rank - 1];
      strides[tensor++][rank] = own[axis];
    }
    if (continues) {
      sizes[rank - 1] *= shape[axis];
    } else {
      sizes[rank++] = shape[axis];
    }
  }
  rank = Max(rank, 1);
  for (int axis = 0; axis < rank; ++axis) dims[axis] = Divisor(sizes[axis]);
}

Shape DenseStrides(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (auto axis = std::ssize(shape) - 1; axis > 0; --axis) {
    strides[axis - 1] = strides[axis] * shape[axis];
  }
  return strides;
}

std::optional<Shape> BroadcastShapes(Shape a, Shape b) {
  if (a.size() < b.size()) a.swap(b);
  b.insert(b.begin(), a.size() - b.size(), 1);
  for (size_t axis = 0; axis < a.size(); ++axis) {
    if (a[axis] == 1) a[axis] = b[axis];
    if (b[axis] != 1 && b[axis] != a[axis]) return std::nullopt;
  }
  return a;
}

Shape BroadcastStrides(const Shape& from, const Shape& to) {
  Shape strides = DenseStrides(from);
  for (size_t axis = 0; axis < from.size(); ++axis) {
    if (from[axis] == 1) strides[axis] = 0;
  }
  strides.insert(strides.begin(), to.size() - from.size(), 0);
  return strides;
}

Lines::Lines(const Shape& shape, int axis) : length(shape[axis]) {
  for (int i = 0; i < axis; ++i) outer *= shape[i];
  for (size_t i = axis + 1; i < shape.size(); ++i) inner *= shape[i];
}

}  // namespace tensord::kernels
