#pragma once

#include "tensord/core/tensor.h"
#include "tensord/kernels/context.h"
#include "tensord/kernels/elements/walk.h"

namespace tensord::kernels {

// One call for each element of the result.
struct TakeElement {
  TD_PORTABLE void operator()(int64_t place) const {
    int64_t source = 0;
    int64_t pick = 0;
    int64_t rest = place;
    for (int axis = rank - 1; axis >= 0; --axis) {
      const int64_t position = sizes[axis].Peel(rest);
      source += position * input_strides[axis];
      pick += position * index_strides[axis];
    }
    const int64_t index = indices[pick];
    const bool valid = index >= -length && index < length;
    if (!valid) fault->Raise(index);
    source += (index < 0 ? index + length : index) * (valid ? step : 0);
    if (element_bytes == 1) return Move<uint8_t>(valid, source, place);
    if (element_bytes == 2) return Move<uint16_t>(valid, source, place);
    element_bytes == 4 ? Move<uint32_t>(valid, source, place)
                       : Move<uint64_t>(valid, source, place);
  }

  template <typename T>
  TD_PORTABLE void Move(bool valid, int64_t source, int64_t place) const {
    static_cast<T*>(out)[place] = valid ? static_cast<const T*>(input)[source] : T{0};
  }

  const void* input;
  void* out;
  int element_bytes;
  Integers indices;
  DataFault* fault;
  int64_t length;  // `length` and `step` describe the input's indexed axis.
  int64_t step;
  int rank;
  Divisor sizes[kMaxRank];
  int64_t input_strides[kMaxRank];  // 0 for that axis, and for those that broadcast.
  int64_t index_strides[kMaxRank];
};

// As NumPy's function. An index outside the axis raises `bad_index`.
absl::Status TakeAlongAxis(Context& context, const TensorView& input, int axis,
                           const TensorView& indices, DataFault* bad_index, const TensorView& out);

}  // namespace tensord::kernels
