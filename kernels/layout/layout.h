// Moves elements without changing a bit of them.
#pragma once

#include "tensord/kernels/context.h"
#include "tensord/kernels/elements/source.h"

namespace tensord::kernels {

// Some of a tensor's elements, seen as a tensor of their own.
struct StridedView {
  // The whole of it. A packed tensor is seen as its bytes.
  explicit StridedView(const TensorView& tensor);

  // Only while it is dense. The rank may exceed a tensor's.
  StridedView& Reshape(Shape sizes);
  StridedView& Slice(int axis, int64_t start, int64_t length, int64_t step = 1);
  // Axis i becomes what `order[i]` was.
  StridedView& Permute(const std::vector<int>& order);
  // Replaces two axes with their diagonal, as a new last axis.
  StridedView& Diagonal(int row_axis, int column_axis, int64_t offset = 0);

  // NOLINTNEXTLINE(google-explicit-constructor)
  operator Source() const { return {first, strides}; }

  Elements first;
  Shape shape;
  Shape strides;
};

// `from` has the type of `to`, or is a number.
absl::Status Copy(Context& context, const Source& from, const StridedView& to);

// `out` is `input` with the shape of `indices` in place of `axis`. An index outside the axis raises
// `bad_index`.
absl::Status Gather(Context& context, const TensorView& input, int axis, const TensorView& indices,
                    DataFault* bad_index, const TensorView& out);

// Names from the first release.
using Region = StridedView;

}  // namespace tensord::kernels
