#include "tensord/kernels/order/sort.h"

#include "tensord/kernels/layout/layout.h"
#include "tensord/kernels/order/rows.h"

namespace tensord::kernels {
namespace {

absl::Status SortRows(Context& context, const RowSort& sort) {
  if constexpr (kCudaBuilt) {
    if (context.backend() == Backend::kCuda) {
      return sort.kept <= kBlockSortSize ? SelectRowsCuda(context, sort)
                                         : RadixSortRowsCuda(context, sort);
    }
  }
  return SortRowsCpu(context, sort);
}

// From [outer, rows, columns] to [outer, columns, rows].
absl::Status SwapAxes(Context& context, const TensorView& from, const Shape& shape,
                      const TensorView& to) {
  const StridedView source = StridedView(from).Reshape(shape).Permute({0, 2, 1});
  return Copy(context, source, StridedView(to).Reshape(source.shape));
}

}  // namespace

KeyCoder::KeyCoder(DType dtype, bool descending) {
  const uint64_t top =
      VisitBits(BlockBytes(dtype), [](auto bits) { return uint64_t{1} << (8 * sizeof(bits) - 1); });
  if (IsFloat(dtype) || LowestInteger(dtype) < 0) sign = top;
  if (IsFloat(dtype)) Elements{&infinity, dtype}.Store(0, kInfinity);
  if (descending) flip = top + (top - 1);
}

absl::Status Sort(Context& context, const TensorView& input, int axis, bool descending,
                  const TensorView& values, const TensorView& indices) {
  if (values.spec.elements() == 0) return absl::OkStatus();
  const DType dtype = input.spec.dtype();
  const Lines lines(input.spec.shape(), axis);
  const int64_t kept = values.spec.dim(axis);
  const auto sort_rows = [&](const TensorView& rows, const TensorView& best,
                             const TensorView& places) {
    return SortRows(context, {rows.data, best.data, places.as<int64_t>(), BlockBytes(dtype),
                              KeyCoder(dtype, descending), lines.count(), lines.length, kept});
  };
  if (lines.inner == 1) return sort_rows(input, values, indices);

  const Shape shape = {lines.outer, lines.inner, kept};
  TD_ASSIGN_OR_RETURN(const Temporary rows, MakeTemporary(context, dtype, input.spec.shape()));
  TD_ASSIGN_OR_RETURN(const Temporary best, MakeTemporary(context, dtype, shape));
  TD_ASSIGN_OR_RETURN(const Temporary places, MakeTemporary(context, DType::kI64, shape));
  TD_RETURN_IF_ERROR(SwapAxes(context, input, {lines.outer, lines.length, lines.inner}, rows));
  TD_RETURN_IF_ERROR(sort_rows(rows, best, places));
  TD_RETURN_IF_ERROR(SwapAxes(context, best, shape, values));
  return SwapAxes(context, places, shape, indices);
}

}  // namespace tensord::kernels
