// The ops that work along axes: reductions, softmax, normalize, sort and top_k.
#include "tensord/kernels/reduce/reduce.h"

#include "tensord/engine/ops/arguments.h"
#include "tensord/kernels/elementwise/elementwise.h"
#include "tensord/kernels/order/sort.h"

namespace tensord::engine {
namespace {

using kernels::AxisSet;
using kernels::Reduction;

template <typename Op>
absl::StatusOr<AxisSet> ReadAxisSet(const Op& op, int rank) {
  TD_ASSIGN_OR_RETURN(const std::vector<int> axes, ReadAxes("axes", op.axes(), rank));
  AxisSet set;
  for (const int axis : axes) set.set(axis);
  return axes.empty() ? set.set() : set;
}

template <typename Op>
absl::StatusOr<int> AxisOrLast(const Op& op, const TensorView& input) {
  return ReadAxis("axis", op.has_axis() ? op.axis() : -1, input.spec.rank());
}

Shape ReducedShape(const TensorSpec& input, AxisSet axes, bool keep_dims) {
  Shape shape;
  for (int axis = 0; axis < input.rank(); ++axis) {
    if (!axes[axis] || keep_dims) shape.push_back(axes[axis] ? 1 : input.dim(axis));
  }
  return shape;
}

absl::Status CheckSomeToChoose(const TensorSpec& input, AxisSet axes) {
  for (int axis = 0; axis < input.rank(); ++axis) {
    if (!axes[axis] || input.dim(axis) > 0) continue;
    return Invalid("input: expected elements to choose from, got none on axis ", axis, " of ",
                   ShapeText(input.shape()));
  }
  return absl::OkStatus();
}

DType ResultType(Reduction reduction, DType input) {
  if (IsFloat(input) || reduction == Reduction::kMax || reduction == Reduction::kMin) return input;
  const bool whole = reduction == Reduction::kSum || reduction == Reduction::kMaxAbs;
  return whole ? DType::kI64 : DType::kF64;
}

absl::StatusOr<Kernel> BindOrder(Binder& binder, const TensorView* input, int axis, int64_t kept,
                                 bool descending) {
  Shape shape = input->spec.shape();
  if (shape[axis] > kernels::kLongestSortedAxis) {
    return Invalid("input: expected at most ", kernels::kLongestSortedAxis,
                   " elements along the axis, got ", shape[axis]);
  }
  shape[axis] = kept;
  TD_ASSIGN_OR_RETURN(const TensorView* values,
                      binder.Output({"values", input->spec.dtype(), shape}));
  TD_ASSIGN_OR_RETURN(const TensorView* indices, binder.Output({"indices", DType::kI64, shape}));
  binder.AddWork(values->spec, 40);
  if (axis != 0) binder.AllowBatching({{input}});
  return [=](Context& context) {
    return kernels::Sort(context, *input, axis, descending, *values, *indices);
  };
}

}  // namespace

absl::StatusOr<Kernel> Bind(const v1::SumOp& op, Binder& binder) {
  TD_ASSIGN_OR_RETURN(const TensorView* input, binder.Input("input", op.input()));
  TD_ASSIGN_OR_RETURN(const AxisSet axes, ReadAxisSet(op, input->spec.rank()));
  const DType dtype = ResultType(Reduction::kSum, input->spec.dtype());
  const Shape shape = ReducedShape(input->spec, axes, op.keep_dims());
  const double alpha = AlphaOf(op);
  TD_ASSIGN_OR_RETURN(const Accumulation added, Accumulation::Bind(binder, op));
  TD_RETURN_IF_ERROR(added.term.CheckGoesInto(dtype, shape));
  TD_RETURN_IF_ERROR(CheckFactor("alpha", alpha, dtype));
  TD_RETURN_IF_ERROR(CheckFactor("beta", added.beta, dtype));
  TD_ASSIGN_OR_RETURN(const TensorView* out, binder.Result(dtype, shape));
  if (!axes[0] && added.term.tensor == nullptr) binder.AllowBatching({{input}});
  return [=](Context& context) -> absl::Status {
    if (added.beta == 0) return Reduce(context, Reduction::kSum, *input, axes, *out, alpha);
    TD_ASSIGN_OR_RETURN(const auto sums,
                        kernels::MakeTemporary(context, kernels::ComputeType(dtype), shape));
    TD_RETURN_IF_ERROR(Reduce(context, Reduction::kSum, *input, axes, sums, alpha));
    return kernels::Calculate(context, {kernels::Operation::kAdd, added.beta},
                              {Source(sums), added.term.In(shape)}, *out);
  };
}

absl::StatusOr<Kernel> Bind(const v1::ReduceOp& op, Binder& binder) {
  TD_ASSIGN_OR_RETURN(const Reduction reduction,
                      MemberOfFamily<Reduction>(binder, {{v1::Op::kMean, Reduction::kMean},
                                                         {v1::Op::kMax, Reduction::kMax},
                                                         {v1::Op::kMin, Reduction::kMin},
                                                         {v1::Op::kMaxAbs, Reduction::kMaxAbs},
                                                         {v1::Op::kL2Norm, Reduction::kL2Norm}}));
  TD_ASSIGN_OR_RETURN(const TensorView* input, binder.Input("input", op.input()));
  TD_ASSIGN_OR_RETURN(const AxisSet axes, ReadAxisSet(op, input->spec.rank()));
  if (reduction >= Reduction::kMax) TD_RETURN_IF_ERROR(CheckSomeToChoose(input->spec, axes));
  TD_ASSIGN_OR_RETURN(const TensorView* out,
                      binder.Result(ResultType(reduction, input->spec.dtype()),
                                    ReducedShape(input->spec, axes, op.keep_dims())));
  if (!axes[0]) binder.AllowBatching({{input}});
  return [=](Context& context) { return Reduce(context, reduction, *input, axes, *out); };
}

absl::StatusOr<Kernel> Bind(const v1::ArgReduceOp& op, Binder& binder) {
  TD_ASSIGN_OR_RETURN(const TensorView* input, binder.Input("input", op.input()));
  AxisSet axes = AxisSet().set();
  if (op.has_axis()) {
    TD_ASSIGN_OR_RETURN(const int axis, AxisOrLast(op, *input));
    axes = AxisSet().set(axis);
  }
  TD_RETURN_IF_ERROR(CheckSomeToChoose(input->spec, axes));
  const Shape shape = ReducedShape(input->spec, axes, op.keep_dims());
  TD_ASSIGN_OR_RETURN(const TensorView* indices, binder.Output({"indices", DType::kI64, shape}));
  TD_ASSIGN_OR_RETURN(const TensorView* values,
                      binder.Output({"values", input->spec.dtype(), shape}));
  if (!axes[0]) binder.AllowBatching({{input}});
  const bool smallest = binder.kind() == v1::Op::kArgmin;
  return [=](Context& context) {
    return kernels::ArgReduce(context, smallest, *input, axes, *indices, *values);
  };
}

absl::StatusOr<Kernel> Bind(const v1::SoftmaxOp& op, Binder& binder) {
  TD_ASSIGN_OR_RETURN(const TensorView* input, binder.Input("input", op.input()));
  TD_RETURN_IF_ERROR(CheckFloatType("input", input->spec.dtype()));
  TD_ASSIGN_OR_RETURN(const int axis, AxisOrLast(op, *input));
  TD_ASSIGN_OR_RETURN(const TensorView* out, binder.Result(input->spec));
  if (axis != 0) binder.AllowBatching({{input}});
  return [=](Context& context) { return kernels::Softmax(context, *input, axis, *out); };
}

absl::StatusOr<Kernel> Bind(const v1::NormalizeOp& op, Binder& binder) {
  TD_ASSIGN_OR_RETURN(const TensorView* input, binder.Input("input", op.input()));
  TD_RETURN_IF_ERROR(CheckFloatType("input", input->spec.dtype()));
  TD_ASSIGN_OR_RETURN(const int axis, AxisOrLast(op, *input));
  const double epsilon = op.has_epsilon() ? op.epsilon() : 1e-12;
  if (!(epsilon >= 0)) return Invalid("epsilon: expected 0 or more, got ", epsilon);
  TD_ASSIGN_OR_RETURN(const TensorView* out, binder.Result(input->spec));
  if (axis != 0) binder.AllowBatching({{input}});
  return [=](Context& context) { return kernels::Normalize(context, *input, axis, epsilon, *out); };
}

absl::StatusOr<Kernel> Bind(const v1::SortOp& op, Binder& binder) {
  TD_ASSIGN_OR_RETURN(const TensorView* input, binder.Input("input", op.input()));
  TD_ASSIGN_OR_RETURN(const int axis, AxisOrLast(op, *input));
  return BindOrder(binder, input, axis, input->spec.dim(axis), op.descending());
}

absl::StatusOr<Kernel> Bind(const v1::TopKOp& op, Binder& binder) {
  TD_ASSIGN_OR_RETURN(const TensorView* input, binder.Input("input", op.input()));
  TD_ASSIGN_OR_RETURN(const int axis, AxisOrLast(op, *input));
  if (!op.has_k()) return Invalid("k: expected a count, got none");
  if (op.k() < 0 || op.k() > input->spec.dim(axis)) {
    return Invalid("k: expected from 0 to ", input->spec.dim(axis), ", the size of the axis, got ",
                   op.k());
  }
  return BindOrder(binder, input, axis, op.k(), !op.smallest());
}

}  // namespace tensord::engine
