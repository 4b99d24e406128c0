#include "tensord/kernels/for_each.h"
#include "tensord/kernels/quantized/slice_dot.h"

namespace tensord::kernels {
namespace {

template <DType kType>
absl::Status MultiplyCpu(Context& context, const PackedProduct& product) {
  const Quantized& weights = product.weights;
  const int64_t slices = product.depth / kSlice;
  FloatSlice<kType>* inputs = nullptr;
  Scratch scratch;
  TD_RETURN_IF_ERROR(scratch.Add(inputs, product.row_count * slices).Allocate(context));
  for (int64_t i = 0; i < product.row_count * slices; ++i) {
    Vec4<float> x[kSliceVectors];
    LoadChunk(product.rows, i * kSlice, 1, kSlice, reinterpret_cast<float*>(x));
    std::construct_at(inputs + i, x);
  }
  return ParallelTasks(
      context, product.columns, product.row_count * product.depth, [&](int64_t column) {
        const int64_t first = column * product.depth;
        const uint8_t* bytes = weights.data + BytesOf(kType, first);
        for (int64_t row = 0; row < product.row_count; ++row) {
          float dot = 0;
          for (int64_t slice = 0; slice < slices; ++slice) {
            const float scale = TakesScales(kType)
                                    ? weights.scales[weights.group.Divide(first + slice * kSlice)]
                                    : 1;
            dot += scale * DotSlice<kType>(bytes, slice, inputs[row * slices + slice]);
          }
          FinishProduct(product, row * product.columns + column, dot);
        }
      });
}

}  // namespace

bool PackedProduct::IsDirect() const {
  return row_count <= 8 && depth > 0 && depth % kSlice == 0 &&
         (!TakesScales(weights.dtype) || weights.group.value() % kSlice == 0);
}

absl::Status MultiplyPacked(Context& context, const PackedProduct& product) {
  if constexpr (kCudaBuilt) {
    if (context.backend() == Backend::kCuda) return MultiplyPackedCuda(context, product);
  }
  return VisitQuantized(product.weights.dtype,
                        [&](auto type) { return MultiplyCpu<type.value>(context, product); });
}

}  // namespace tensord::kernels
