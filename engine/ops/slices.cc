// The ops that read or replace a part of a tensor: slices and diagonals.
#include "tensord/engine/ops/arguments.h"
#include "tensord/kernels/arguments.h"
#include "tensord/kernels/elementwise/elementwise.h"
#include "tensord/kernels/layout/layout.h"

namespace tensord::engine {
namespace {

using kernels::StridedView;

struct Cut {
  int axis;
  int64_t start;
  int64_t length;
  int64_t step = 1;
};

StridedView Sliced(const TensorView& tensor, const std::vector<Cut>& cuts) {
  StridedView part(tensor);
  for (const Cut& cut : cuts) part.Slice(cut.axis, cut.start, cut.length, cut.step);
  return part;
}

struct List {
  const char* name;
  int size;
};

// Returns the axes that `lists` refer to. Each list must be empty or have one entry per axis.
absl::StatusOr<std::vector<int>> ReadCutAxes(const google::protobuf::RepeatedField<int32_t>& given,
                                             std::initializer_list<List> lists, int rank) {
  TD_ASSIGN_OR_RETURN(std::vector<int> axes, ReadAxes("axis", given, rank));
  for (const auto& [name, size] : lists) {
    if (size > rank) return Invalid(name, ": expected at most ", rank, " entries, got ", size);
    if (axes.empty()) {
      for (int axis = 0; axis < size; ++axis) axes.push_back(axis);
    }
    if (size != 0 && size != std::ssize(axes)) {
      return Invalid(name, ": expected an entry for each of ", axes.size(), " axes, got ", size);
    }
  }
  return axes;
}

// `end_too` admits the position after the last.
absl::StatusOr<int64_t> ReadPosition(const char* name, int64_t position, int64_t size,
                                     bool end_too) {
  if (position < -size || position > (end_too ? size : size - 1)) {
    return Invalid(name, ": expected a position on an axis of size ", size, ", got ", position);
  }
  return position < 0 ? position + size : position;
}

// A cut without a length takes it from `pattern`, which is aligned with the tensor's last axes.
template <typename Op>
absl::StatusOr<std::vector<Cut>> ReadCuts(const Op& op, const TensorSpec& spec,
                                          const Shape& pattern = {}) {
  TD_ASSIGN_OR_RETURN(const std::vector<int> axes, ReadCutAxes(op.axis(),
                                                               {{"start", op.start_size()},
                                                                {"length", op.length_size()},
                                                                {"step", op.step_size()}},
                                                               spec.rank()));
  std::vector<Cut> cuts;
  for (int i = 0; i < std::ssize(axes); ++i) {
    const int64_t size = spec.dim(axes[i]);
    const int64_t step = op.step().empty() ? 1 : op.step(i);
    if (step == 0) return Invalid("step: expected a number other than 0, got 0");
    int64_t start = step > 0 ? 0 : size - 1;
    if (!op.start().empty()) {
      TD_ASSIGN_OR_RETURN(start, ReadPosition("start", op.start(i), size, step > 0));
    }
    const int64_t room = step > 0 ? size - 1 - start : -start;
    const int64_t most = start < 0 || start == size ? 0 : room / step + 1;
    const auto in_pattern = axes[i] + std::ssize(pattern) - spec.rank();
    int64_t length = in_pattern >= 0 ? pattern[in_pattern] : most;
    if (!op.length().empty()) length = op.length(i);
    if (length < 0 || length > most) {
      return Invalid("length: expected from 0 to ", most, " on axis ", axes[i], " of ",
                     ShapeText(spec.shape()), ", got ", length);
    }
    cuts.push_back({axes[i], start, length, step});
  }
  return cuts;
}

absl::StatusOr<std::vector<Cut>> ReadIndex(const v1::UpdateSliceOp& op, const TensorSpec& spec) {
  if (op.start_size() + op.length_size() + op.step_size() > 0) {
    return Invalid("index: expected it in place of start, length and step, got it beside them");
  }
  TD_ASSIGN_OR_RETURN(const std::vector<int> axes,
                      ReadCutAxes(op.axis(), {{"index", op.index_size()}}, spec.rank()));
  std::vector<Cut> cuts;
  for (int i = 0; i < std::ssize(axes); ++i) {
    TD_ASSIGN_OR_RETURN(const int64_t position,
                        ReadPosition("index", op.index(i), spec.dim(axes[i]), false));
    cuts.push_back({axes[i], position, 1});
  }
  // Sort the last axis first, so that dropping an axis does not renumber those still to be dropped.
  std::sort(cuts.begin(), cuts.end(), [](const Cut& a, const Cut& b) { return a.axis > b.axis; });
  return cuts;
}

// What update_slice writes to. An index drops its axes, as in NumPy.
struct Target {
  StridedView In(const TensorView& tensor) const {
    StridedView part = Sliced(tensor, cuts);
    for (size_t i = 0; indexed && i < cuts.size(); ++i) {
      part.shape.erase(part.shape.begin() + cuts[i].axis);
      part.strides.erase(part.strides.begin() + cuts[i].axis);
    }
    return part;
  }

  std::vector<Cut> cuts;
  bool indexed;
};

absl::StatusOr<const TensorView*> BindMatrices(Binder& binder, const v1::Operand& operand) {
  TD_ASSIGN_OR_RETURN(const TensorView* input, binder.Input("input", operand));
  if (input->spec.rank() < 2) return kernels::WrongShape("input", "[..., rows, columns]", *input);
  return input;
}

StridedView MainDiagonals(const TensorView& tensor) {
  return StridedView(tensor).Diagonal(tensor.spec.rank() - 2, tensor.spec.rank() - 1);
}

}  // namespace

absl::StatusOr<Kernel> Bind(const v1::SliceOp& op, Binder& binder) {
  TD_ASSIGN_OR_RETURN(const TensorView* input, binder.Input("input", op.input()));
  TD_ASSIGN_OR_RETURN(const std::vector<Cut> cuts, ReadCuts(op, input->spec));
  TD_ASSIGN_OR_RETURN(const TensorView* out,
                      binder.Result(input->spec.dtype(), Sliced(*input, cuts).shape));
  if (std::ranges::count(cuts, 0, &Cut::axis) == 0) binder.AllowBatching({{input}});
  return [=](Context& context) {
    return kernels::Copy(context, Sliced(*input, cuts), StridedView(*out));
  };
}

absl::StatusOr<Kernel> Bind(const v1::UpdateSliceOp& op, Binder& binder) {
  TD_ASSIGN_OR_RETURN(const TensorView* input, binder.Input("input", op.input()));
  TD_ASSIGN_OR_RETURN(const Term values, Term::Bind(binder, "values", op.values()));
  const DType dtype = input->spec.dtype();
  Target target = {.indexed = !op.index().empty()};
  TD_ASSIGN_OR_RETURN(
      target.cuts,
      target.indexed
          ? ReadIndex(op, input->spec)
          : ReadCuts(op, input->spec, values.tensor ? values.tensor->spec.shape() : Shape()));
  const Shape shape = target.In(*input).shape;
  TD_RETURN_IF_ERROR(values.CheckGoesInto(dtype, shape));
  const double alpha = AlphaOf(op);
  const double beta = op.beta();
  const bool scales = alpha != 1 || beta != 0;
  if (scales) TD_RETURN_IF_ERROR(CheckNotBool("input", dtype));
  TD_RETURN_IF_ERROR(CheckFactor("alpha", alpha, dtype));
  TD_RETURN_IF_ERROR(CheckFactor("beta", beta, dtype));
  TD_ASSIGN_OR_RETURN(const TensorView* out, binder.Result(input->spec));
  return [=](Context& context) -> absl::Status {
    TD_RETURN_IF_ERROR(kernels::Copy(context, StridedView(*input), StridedView(*out)));
    if (!scales) return kernels::Copy(context, values.In(shape), target.In(*out));
    TD_ASSIGN_OR_RETURN(const auto mixed, kernels::MakeTemporary(context, dtype, shape));
    TD_RETURN_IF_ERROR(kernels::Calculate(context, {kernels::Operation::kMultiply, 1, beta},
                                          {values.In(shape), Scalar(alpha), target.In(*input)},
                                          mixed));
    return kernels::Copy(context, StridedView(mixed), target.In(*out));
  };
}

absl::StatusOr<Kernel> Bind(const v1::DiagonalOp& op, Binder& binder) {
  TD_ASSIGN_OR_RETURN(const TensorView* input, BindMatrices(binder, op.input()));
  const int rank = input->spec.rank();
  TD_ASSIGN_OR_RETURN(std::vector<int> axes, ReadAxes("axes", op.axes(), rank));
  if (axes.empty()) axes = {rank - 2, rank - 1};
  if (axes.size() != 2) return Invalid("axes: expected 2, got ", axes.size());
  const auto diagonals = [=, offset = op.offset()] {
    return StridedView(*input).Diagonal(axes[0], axes[1], offset);
  };
  TD_ASSIGN_OR_RETURN(const TensorView* out, binder.Result(input->spec.dtype(), diagonals().shape));
  return [=](Context& context) { return kernels::Copy(context, diagonals(), StridedView(*out)); };
}

absl::StatusOr<Kernel> Bind(const v1::SetDiagonalOp& op, Binder& binder) {
  TD_ASSIGN_OR_RETURN(const TensorView* input, BindMatrices(binder, op.input()));
  TD_ASSIGN_OR_RETURN(const Term values, Term::Bind(binder, "values", op.values()));
  const Shape shape = MainDiagonals(*input).shape;
  TD_RETURN_IF_ERROR(values.CheckGoesInto(input->spec.dtype(), shape));
  TD_ASSIGN_OR_RETURN(const TensorView* out, binder.Result(input->spec));
  return [=](Context& context) -> absl::Status {
    TD_RETURN_IF_ERROR(kernels::Copy(context, StridedView(*input), StridedView(*out)));
    return kernels::Copy(context, values.In(shape), MainDiagonals(*out));
  };
}

absl::StatusOr<Kernel> Bind(const v1::SetOffDiagonalOp& op, Binder& binder) {
  TD_ASSIGN_OR_RETURN(const TensorView* input, BindMatrices(binder, op.input()));
  TD_ASSIGN_OR_RETURN(const Term values, Term::Bind(binder, "values", op.values()));
  TD_RETURN_IF_ERROR(values.CheckGoesInto(input->spec.dtype(), input->spec.shape()));
  TD_ASSIGN_OR_RETURN(const TensorView* out, binder.Result(input->spec));
  return [=](Context& context) -> absl::Status {
    const Source all = values.In(out->spec.shape());
    TD_RETURN_IF_ERROR(all.is_number() ? kernels::Cast(context, all, *out)
                                       : kernels::Copy(context, all, StridedView(*out)));
    return kernels::Copy(context, MainDiagonals(*input), MainDiagonals(*out));
  };
}

}  // namespace tensord::engine
