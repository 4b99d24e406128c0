// The ops that rearrange whole tensors.
#include "tensord/kernels/layout/layout.h"

#include <algorithm>

#include "tensord/engine/ops/arguments.h"
#include "tensord/kernels/arguments.h"
#include "tensord/kernels/elementwise/elementwise.h"
#include "tensord/kernels/layout/take_along_axis.h"

namespace tensord::engine {
namespace {

using kernels::StridedView;

// Saturates, so that the result is refused as a size.
int64_t SizeProduct(int64_t a, int64_t b) {
  int64_t product = 0;
  return __builtin_mul_overflow(a, b, &product) ? std::numeric_limits<int64_t>::max() : product;
}

absl::StatusOr<std::vector<int64_t>> ReadSplitSizes(const v1::SplitOp& op, int64_t whole) {
  std::vector<int64_t> sizes(op.sizes().begin(), op.sizes().end());
  if (sizes.empty()) return Invalid("sizes: expected one or more, got none");
  int64_t* open = nullptr;
  int64_t left = whole;
  for (int64_t& size : sizes) {
    if (size == -1 && open == nullptr) {
      open = &size;
    } else if (size < 0) {
      return Invalid("sizes: expected none below 0, except one -1, got ", size);
    } else if ((left -= size) < 0) {
      return Invalid("sizes: expected them to add up to ", whole, ", got more");
    }
  }
  if (open != nullptr) *open = std::exchange(left, 0);
  if (left > 0) return Invalid("sizes: expected them to add up to ", whole, ", got ", whole - left);
  return sizes;
}

FaultMessage BadIndexOn(int64_t size) {
  return [size](int64_t index) {
    return Invalid("indices: expected positions on an axis of size ", size, ", got ", index);
  };
}

}  // namespace

absl::StatusOr<Kernel> Bind(const v1::CopyOp& op, Binder& binder) {
  TD_ASSIGN_OR_RETURN(const TensorView* input, binder.Input("input", op.input(), kPackedToo));
  TD_ASSIGN_OR_RETURN(const TensorView* out,
                      binder.ElementwiseResult(input->spec.dtype(), input->spec.shape()));
  return [=](Context& context) {
    return kernels::Copy(context, StridedView(*input), StridedView(*out));
  };
}

absl::StatusOr<Kernel> Bind(const v1::CastOp& op, Binder& binder) {
  TD_ASSIGN_OR_RETURN(const DType dtype, ReadPlainType(op.dtype(), std::nullopt));
  // Bind a number as i64 or f64, since the default, f32, would round it.
  const std::optional<Scalar> number = binder.Number(op.input());
  const Accepted exact = {.number_as = number && number->whole() ? DType::kI64 : DType::kF64};
  TD_ASSIGN_OR_RETURN(const TensorView* input, binder.Input("input", op.input(), exact));
  TD_ASSIGN_OR_RETURN(const TensorView* out, binder.ElementwiseResult(dtype, input->spec.shape()));
  return [=](Context& context) {
    return input->spec.dtype() == dtype
               ? kernels::Copy(context, StridedView(*input), StridedView(*out))
               : kernels::Cast(context, Source(*input), *out);
  };
}

absl::StatusOr<Kernel> Bind(const v1::ReshapeOp& op, Binder& binder) {
  TD_ASSIGN_OR_RETURN(const TensorView* input, binder.Input("input", op.input(), kPackedToo));
  TD_ASSIGN_OR_RETURN(const Shape given, ReadShape("shape", op.shape()));
  Shape shape = given;
  const auto open = std::find(shape.begin(), shape.end(), -1);
  int64_t known = 1;
  for (auto size = shape.begin(); size != shape.end(); ++size) {
    if (size == open) continue;
    if (*size < 0) {
      return Invalid("shape: expected no size below 0, except one -1, got ", ShapeText(given));
    }
    known = SizeProduct(known, *size);
  }
  const int64_t elements = input->spec.elements();
  if (open != shape.end() ? known == 0 || elements % known != 0 : known != elements) {
    return Invalid("shape: expected one for the ", elements, " elements of ",
                   ShapeText(input->spec.shape()), ", got ", ShapeText(given));
  }
  if (open != shape.end()) *open = elements / known;
  if (!given.empty() && given[0] == -1) binder.AllowBatching({{input}});
  TD_RETURN_IF_ERROR(binder.Alias(*input, {"result", input->spec.dtype(), shape}));
  return Kernel();
}

absl::StatusOr<Kernel> Bind(const v1::TransposeOp& op, Binder& binder) {
  TD_ASSIGN_OR_RETURN(const TensorView* input, binder.Input("input", op.input()));
  const int rank = input->spec.rank();
  if (!op.perm().empty() && op.perm_size() != rank) {
    return Invalid("perm: expected ", rank, " axes, got ", op.perm_size());
  }
  TD_ASSIGN_OR_RETURN(std::vector<int> order, ReadAxes("perm", op.perm(), rank));
  for (int axis = rank - 1; axis >= 0 && op.perm().empty(); --axis) order.push_back(axis);
  if (rank > 0 && order[0] == 0) binder.AllowBatching({{input}});
  TD_ASSIGN_OR_RETURN(const TensorView* out,
                      binder.Result(input->spec.dtype(), StridedView(*input).Permute(order).shape));
  return [=](Context& context) {
    return kernels::Copy(context, StridedView(*input).Permute(order), StridedView(*out));
  };
}

absl::StatusOr<Kernel> Bind(const v1::ConcatOp& op, Binder& binder) {
  if (op.inputs().empty()) return Invalid("inputs: expected one or more, got none");
  std::vector<const TensorView*> inputs;
  for (const v1::Operand& operand : op.inputs()) {
    TD_ASSIGN_OR_RETURN(inputs.emplace_back(), binder.Input("inputs", operand));
  }
  const TensorSpec& first = inputs[0]->spec;
  TD_ASSIGN_OR_RETURN(const int axis, ReadAxis("axis", op.axis(), first.rank()));
  TensorSpec joined = first;
  for (size_t i = 1; i < inputs.size(); ++i) {
    const TensorSpec& spec = inputs[i]->spec;
    Shape shape = first.shape();
    if (spec.rank() == first.rank()) shape[axis] = spec.dim(axis);
    if (spec.dtype() != first.dtype() || spec.shape() != shape) {
      return Invalid("inputs: expected ", first.ToString(), " but for axis ", axis, ", got ",
                     spec.ToString(), " as input ", i + 1);
    }
    shape[axis] += joined.dim(axis);
    TD_ASSIGN_OR_RETURN(joined, TensorSpec::Make(first.dtype(), shape));
  }
  TD_ASSIGN_OR_RETURN(const TensorView* out, binder.Result(joined));
  if (axis != 0) binder.AllowBatching({{inputs.begin(), inputs.end()}});
  return [=](Context& context) -> absl::Status {
    int64_t start = 0;
    for (const TensorView* input : inputs) {
      const int64_t size = input->spec.dim(axis);
      TD_RETURN_IF_ERROR(
          kernels::Copy(context, StridedView(*input), StridedView(*out).Slice(axis, start, size)));
      start += size;
    }
    return absl::OkStatus();
  };
}

absl::StatusOr<Kernel> Bind(const v1::SplitOp& op, Binder& binder) {
  TD_ASSIGN_OR_RETURN(const TensorView* input, binder.Input("input", op.input()));
  TD_ASSIGN_OR_RETURN(const int axis, ReadAxis("axis", op.axis(), input->spec.rank()));
  TD_ASSIGN_OR_RETURN(const auto sizes, ReadSplitSizes(op, input->spec.dim(axis)));
  if (axis != 0) binder.AllowBatching({{input}});
  std::vector<const TensorView*> parts;
  for (const int64_t size : sizes) {
    Shape shape = input->spec.shape();
    shape[axis] = size;
    TD_ASSIGN_OR_RETURN(parts.emplace_back(), binder.Output({"part", input->spec.dtype(), shape}));
  }
  return [=](Context& context) -> absl::Status {
    int64_t start = 0;
    for (const TensorView* part : parts) {
      const int64_t size = part->spec.dim(axis);
      TD_RETURN_IF_ERROR(
          kernels::Copy(context, StridedView(*input).Slice(axis, start, size), StridedView(*part)));
      start += size;
    }
    return absl::OkStatus();
  };
}

absl::StatusOr<Kernel> Bind(const v1::TileOp& op, Binder& binder) {
  TD_ASSIGN_OR_RETURN(const TensorView* input, binder.Input("input", op.input()));
  TD_ASSIGN_OR_RETURN(Shape repeats, ReadShape("repeats", op.repeats()));
  Shape sizes = input->spec.shape();
  const size_t rank = std::max(repeats.size(), sizes.size());
  repeats.insert(repeats.begin(), rank - repeats.size(), 1);
  sizes.insert(sizes.begin(), rank - sizes.size(), 1);
  // Each axis is seen as two, and the input broadcasts along the outer one.
  Shape shape;
  Shape from;
  Shape to;
  for (size_t axis = 0; axis < rank; ++axis) {
    if (repeats[axis] < 0) return Invalid("repeats: expected 0 or more, got ", repeats[axis]);
    shape.push_back(SizeProduct(repeats[axis], sizes[axis]));
    from.insert(from.end(), {1, sizes[axis]});
    to.insert(to.end(), {repeats[axis], sizes[axis]});
  }
  TD_ASSIGN_OR_RETURN(const TensorView* out, binder.Result(input->spec.dtype(), shape));
  if (out->spec.elements() == 0) return Kernel();
  return [=](Context& context) {
    return kernels::Copy(context,
                         {kernels::ElementsOf(*input), kernels::BroadcastStrides(from, to)},
                         StridedView(*out).Reshape(to));
  };
}

absl::StatusOr<Kernel> Bind(const v1::GatherOp& op, Binder& binder) {
  TD_ASSIGN_OR_RETURN(const TensorView* input, binder.Input("input", op.input()));
  TD_ASSIGN_OR_RETURN(const TensorView* indices, binder.Input("indices", op.indices(), kIndices));
  TD_RETURN_IF_ERROR(kernels::CheckIntegers("indices", *indices));
  TD_ASSIGN_OR_RETURN(const int axis, ReadAxis("axis", op.axis(), input->spec.rank()));
  Shape shape = input->spec.shape();
  shape.insert(shape.erase(shape.begin() + axis), indices->spec.shape().begin(),
               indices->spec.shape().end());
  TD_ASSIGN_OR_RETURN(const TensorView* out, binder.Result(input->spec.dtype(), shape));
  binder.AllowBatching({{axis == 0 ? indices : input}});
  const FaultSlot fault = binder.OnFault(BadIndexOn(input->spec.dim(axis)));
  return [=](Context& context) {
    return kernels::Gather(context, *input, axis, *indices, fault.In(context), *out);
  };
}

absl::StatusOr<Kernel> Bind(const v1::TakeAlongAxisOp& op, Binder& binder) {
  TD_ASSIGN_OR_RETURN(const TensorView* input, binder.Input("input", op.input()));
  TD_ASSIGN_OR_RETURN(const TensorView* indices, binder.Input("indices", op.indices(), kIndices));
  TD_RETURN_IF_ERROR(kernels::CheckIntegers("indices", *indices));
  TD_ASSIGN_OR_RETURN(const int axis,
                      ReadAxis("axis", op.has_axis() ? op.axis() : -1, input->spec.rank()));
  Shape others = input->spec.shape();
  others[axis] = 1;
  const std::optional<Shape> shape = kernels::BroadcastShapes(others, indices->spec.shape());
  if (!shape || indices->spec.rank() != input->spec.rank()) {
    return Invalid("indices: expected the rank of ", ShapeText(input->spec.shape()),
                   ", and axes that broadcast with its own but for axis ", axis, ", got ",
                   ShapeText(indices->spec.shape()));
  }
  TD_ASSIGN_OR_RETURN(const TensorView* out, binder.Result(input->spec.dtype(), *shape));
  binder.AddWork(out->spec, 16);
  if (axis != 0 && input->spec.dim(0) == indices->spec.dim(0))
    binder.AllowBatching({{input, indices}});
  const FaultSlot fault = binder.OnFault(BadIndexOn(input->spec.dim(axis)));
  return [=](Context& context) {
    return kernels::TakeAlongAxis(context, *input, axis, *indices, fault.In(context), *out);
  };
}

}  // namespace tensord::engine
