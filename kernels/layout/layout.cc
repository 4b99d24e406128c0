#include "tensord/kernels/layout/layout.h"

#include "tensord/kernels/arguments.h"
#include "tensord/kernels/elementwise/elementwise.h"
#include "tensord/kernels/for_each.h"
#include "tensord/kernels/layout/moves.h"

namespace tensord::kernels {
namespace {

template <typename Move>
absl::Status RunMove(Context& context, const Move& move) {
  if constexpr (kCudaBuilt) {
    if (context.backend() == Backend::kCuda) return MoveCuda(context, move);
  }
  return MoveCpu(context, move);
}

// `sizes` is the bitwise or of the byte counts that a unit must divide.
Ends EndsOf(const void* from, void* to, int64_t sizes) {
  const uintptr_t bits =
      reinterpret_cast<uintptr_t>(from) | reinterpret_cast<uintptr_t>(to) | sizes | sizeof(Unit16);
  return {from, to, 1 << std::countr_zero(bits)};
}

// Collects axes of two tensors, from which to build a new Walk.
struct Axes {
  void Add(int64_t size, int64_t from_stride, int64_t to_stride) {
    shape.push_back(size);
    from.push_back(from_stride);
    to.push_back(to_stride);
  }
  Walk ToWalk() const { return {shape, {from, to}}; }

  Shape shape;
  Shape from;
  Shape to;
};

StridedMove PlanMove(const Source& from, const StridedView& to) {
  const int64_t width = BlockBytes(to.first.dtype);
  const Walk elements(to.shape, {from.strides, to.strides});
  const bool adjacent = elements.strides[0][0] == 1 && elements.strides[1][0] == 1;
  const int64_t adjacent_bytes = width * (adjacent ? elements.dims[0].value() : 1);
  const int first_apart = adjacent ? 1 : 0;
  int64_t sizes = adjacent_bytes;
  for (int axis = first_apart; axis < elements.rank; ++axis) {
    sizes |= elements.strides[0][axis] * width | elements.strides[1][axis] * width;
  }
  const Ends ends = EndsOf(from.elements.data, to.first.data, sizes);
  Axes units;
  for (int axis = elements.rank - 1; axis >= first_apart; --axis) {
    units.Add(elements.dims[axis].value(), elements.strides[0][axis] * width / ends.unit_bytes,
              elements.strides[1][axis] * width / ends.unit_bytes);
  }
  units.Add(adjacent_bytes / ends.unit_bytes, 1, 1);
  return {ends, units.ToWalk()};
}

// A move whose source and destination are contiguous along different axes is done in tiles, so that
// both sides are accessed in order. Returns nothing for other moves, or small ones.
std::optional<TransposingMove> AsTransposing(const StridedMove& move) {
  const Walk& walk = move.walk;
  if (walk.strides[1][0] != 1 || walk.strides[0][0] <= 1) return std::nullopt;
  int across = 0;
  Axes others;
  for (int axis = walk.rank - 1; axis > 0; --axis) {
    if (across == 0 && walk.strides[0][axis] == 1) {
      across = axis;
    } else {
      others.Add(walk.dims[axis].value(), walk.strides[0][axis], walk.strides[1][axis]);
    }
  }
  constexpr int64_t kSmallestWorthTiles = 512;
  const int64_t rows = walk.dims[0].value();
  const int64_t columns = walk.dims[across].value();
  if (across == 0 || rows * columns < kSmallestWorthTiles) return std::nullopt;
  return TransposingMove{move.ends, others.ToWalk(),    rows,
                         columns,   walk.strides[0][0], walk.strides[1][across]};
}

}  // namespace

StridedView::StridedView(const TensorView& tensor)
    : first(ElementsOf(tensor)), shape(tensor.spec.shape()) {
  if (IsPacked(first.dtype)) {
    shape = {tensor.spec.bytes()};
    first.dtype = DType::kU8;
  }
  strides = DenseStrides(shape);
}

StridedView& StridedView::Reshape(Shape sizes) {
  shape = std::move(sizes);
  strides = DenseStrides(shape);
  return *this;
}

StridedView& StridedView::Slice(int axis, int64_t start, int64_t length, int64_t step) {
  if (length > 0 && first.data != nullptr) first = first.From(start * strides[axis]);
  shape[axis] = length;
  if (length > 1) strides[axis] *= step;
  return *this;
}

StridedView& StridedView::Permute(const std::vector<int>& order) {
  const StridedView before = *this;
  for (size_t axis = 0; axis < order.size(); ++axis) {
    shape[axis] = before.shape[order[axis]];
    strides[axis] = before.strides[order[axis]];
  }
  return *this;
}

StridedView& StridedView::Diagonal(int row_axis, int column_axis, int64_t offset) {
  offset = Clamp(offset, -shape[row_axis], shape[column_axis]);
  const int shifted = offset < 0 ? row_axis : column_axis;
  Slice(shifted, std::abs(offset), shape[shifted] - std::abs(offset));
  shape.push_back(Min(shape[row_axis], shape[column_axis]));
  strides.push_back(strides[row_axis] + strides[column_axis]);
  for (const int axis : {Max(row_axis, column_axis), Min(row_axis, column_axis)}) {
    shape.erase(shape.begin() + axis);
    strides.erase(strides.begin() + axis);
  }
  return *this;
}

absl::Status Copy(Context& context, const Source& from, const StridedView& to) {
  if (std::find(to.shape.begin(), to.shape.end(), 0) != to.shape.end()) return absl::OkStatus();
  if (from.is_number()) {
    TD_ASSIGN_OR_RETURN(const Temporary value, MakeTemporary(context, to.first.dtype, {}));
    TD_RETURN_IF_ERROR(Cast(context, from, value));
    return Copy(context, Source(value, to.shape), to);
  }
  const StridedMove move = PlanMove(from, to);
  const std::optional<TransposingMove> transposing = AsTransposing(move);
  return transposing ? RunMove(context, *transposing) : RunMove(context, move);
}

absl::Status Gather(Context& context, const TensorView& input, int axis, const TensorView& indices,
                    DataFault* bad_index, const TensorView& out) {
  const Lines lines(input.spec.shape(), axis);
  const int64_t picks = indices.spec.elements();
  TD_RETURN_IF_ERROR(
      ForEach(context, picks, CheckIndex{AsIntegers(&indices), lines.length, bad_index}));
  if (out.spec.elements() == 0) return absl::OkStatus();
  // With an empty axis every index is bad. Write zeros, since later steps run before the fault is
  // reported.
  if (lines.length == 0) return Cast(context, Scalar(0), out);
  const int64_t inner_bytes = BytesOf(input.spec.dtype(), lines.inner);
  const Ends ends = EndsOf(input.data, out.data, inner_bytes);
  return RunMove(context,
                 GatherMove{ends, AsIntegers(&indices), out.spec.bytes() / ends.unit_bytes,
                            lines.length, Divisor(picks), Divisor(inner_bytes / ends.unit_bytes)});
}

}  // namespace tensord::kernels
