#include "tensord/kernels/layout/take_along_axis.h"

#include "tensord/kernels/arguments.h"
#include "tensord/kernels/for_each.h"

namespace tensord::kernels {

absl::Status TakeAlongAxis(Context& context, const TensorView& input, int axis,
                           const TensorView& indices, DataFault* bad_index, const TensorView& out) {
  if (out.spec.elements() == 0) return absl::OkStatus();
  TakeElement take = {.input = input.data,
                      .out = out.data,
                      .element_bytes = BlockBytes(input.spec.dtype()),
                      .indices = AsIntegers(&indices),
                      .fault = bad_index,
                      .length = input.spec.dim(axis),
                      .rank = out.spec.rank()};
  int64_t input_stride = 1;
  int64_t index_stride = 1;
  for (int i = take.rank - 1; i >= 0; --i) {
    if (i == axis) take.step = input_stride;
    take.sizes[i] = Divisor(out.spec.dim(i));
    take.input_strides[i] = i == axis || input.spec.dim(i) == 1 ? 0 : input_stride;
    take.index_strides[i] = indices.spec.dim(i) == 1 ? 0 : index_stride;
    input_stride *= input.spec.dim(i);
    index_stride *= indices.spec.dim(i);
  }
  return ForEach(context, out.spec.elements(), take, 16);
}

}  // namespace tensord::kernels
