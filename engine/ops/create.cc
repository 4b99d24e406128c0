// The ops that make a tensor from a formula.
#include "tensord/kernels/create/create.h"

#include "tensord/engine/ops/arguments.h"
#include "tensord/kernels/arguments.h"
#include "tensord/kernels/elementwise/elementwise.h"
#include "tensord/kernels/layout/layout.h"

namespace tensord::engine {
namespace {

absl::StatusOr<int64_t> CountSteps(Scalar start, Scalar stop, Scalar step) {
  double count = std::ceil((stop.as<double>() - start.as<double>()) / step.as<double>());
  if (start.whole() && stop.whole() && step.whole()) {
    const __int128_t span = __int128_t{stop.as<int64_t>()} - start.as<int64_t>();
    const auto stride = step.as<int64_t>();
    const __int128_t exact = (span + stride + (stride > 0 ? -1 : 1)) / stride;
    count = static_cast<double>(exact);
  }
  if (!(count < 0x1p56)) return Invalid("stop: expected fewer than 2^56 steps to it, got ", count);
  return static_cast<int64_t>(std::max(count, 0.0));
}

}  // namespace

absl::StatusOr<Kernel> Bind(const v1::FillOp& op, Binder& binder) {
  TD_ASSIGN_OR_RETURN(const TensorSpec spec, ReadSpec(op));
  const Scalar value = ReadScalar(op.value());
  TD_RETURN_IF_ERROR(CheckFits("value", value, spec.dtype()));
  TD_ASSIGN_OR_RETURN(const TensorView* out, binder.Result(spec));
  return [=](Context& context) { return kernels::Cast(context, value, *out); };
}

absl::StatusOr<Kernel> Bind(const v1::ArangeOp& op, Binder& binder) {
  TD_ASSIGN_OR_RETURN(const DType dtype, ReadPlainType(op.dtype()));
  TD_RETURN_IF_ERROR(CheckNotBool("dtype", dtype));
  if (!op.has_stop()) return Invalid("stop: expected a number, got none");
  const Scalar start = ReadScalar(op.start());
  const Scalar stop = ReadScalar(op.stop());
  const Scalar step = ReadScalar(op.step(), 1);
  for (const auto& [name, number] : {std::pair{"start", start}, {"stop", stop}, {"step", step}}) {
    if (!std::isfinite(number.as<double>())) {
      return Invalid(name, ": expected a finite number, got ", NumberText(number));
    }
  }
  if (step.as<double>() == 0) return Invalid("step: expected a number other than 0, got 0");
  TD_RETURN_IF_ERROR(CheckFits("start", start, dtype));
  TD_RETURN_IF_ERROR(CheckFactor("step", step, dtype));
  TD_ASSIGN_OR_RETURN(const int64_t count, CountSteps(start, stop, step));
  const int64_t steps = std::max<int64_t>(count - 1, 0);
  const __int128_t exact = __int128_t{step.as<int64_t>()} * steps + start.as<int64_t>();
  const Scalar last =
      IsFloat(dtype) || exact != static_cast<int64_t>(exact)
          ? Scalar(start.as<double>() + step.as<double>() * static_cast<double>(steps))
          : Scalar(static_cast<int64_t>(exact));
  TD_RETURN_IF_ERROR(CheckFits("the last value", last, dtype));
  TD_ASSIGN_OR_RETURN(const TensorView* out, binder.Result(dtype, {count}));
  return [=](Context& context) { return kernels::FillLinear(context, start, {step}, *out); };
}

absl::StatusOr<Kernel> Bind(const v1::FillDiagonalOp& op, Binder& binder) {
  TD_ASSIGN_OR_RETURN(const TensorSpec spec, ReadSpec(op));
  const Scalar on = ReadScalar(op.value(), 1);
  const Scalar off = ReadScalar(op.off_value());
  TD_RETURN_IF_ERROR(CheckFits("value", on, spec.dtype()));
  TD_RETURN_IF_ERROR(CheckFits("off_value", off, spec.dtype()));
  TD_ASSIGN_OR_RETURN(const TensorView* out, binder.Result(spec));
  return [=](Context& context) -> absl::Status {
    TD_RETURN_IF_ERROR(kernels::Cast(context, off, *out));
    kernels::StridedView diagonal(*out);
    while (diagonal.shape.size() > 1) diagonal.Diagonal(0, 1);
    return kernels::Copy(context, on, diagonal);
  };
}

absl::StatusOr<Kernel> Bind(const v1::FillLinearOp& op, Binder& binder) {
  TD_ASSIGN_OR_RETURN(const TensorSpec spec, ReadSpec(op));
  TD_RETURN_IF_ERROR(CheckNotBool("dtype", spec.dtype()));
  if (op.coefficients_size() != spec.rank()) {
    return Invalid("coefficients: expected ", spec.rank(), ", one for each axis, got ",
                   op.coefficients_size());
  }
  const Scalar offset = ReadScalar(op.offset());
  TD_RETURN_IF_ERROR(CheckFits("offset", offset, spec.dtype()));
  std::vector<Scalar> coefficients;
  for (const v1::Scalar& coefficient : op.coefficients()) {
    coefficients.push_back(ReadScalar(coefficient));
    TD_RETURN_IF_ERROR(CheckFactor("coefficients", coefficients.back(), spec.dtype()));
  }
  TD_ASSIGN_OR_RETURN(const TensorView* out, binder.Result(spec));
  return [=](Context& context) { return kernels::FillLinear(context, offset, coefficients, *out); };
}

absl::StatusOr<Kernel> Bind(const v1::SequenceMaskOp& op, Binder& binder) {
  TD_ASSIGN_OR_RETURN(const TensorView* lengths, binder.Input("lengths", op.lengths(), kIndices));
  TD_RETURN_IF_ERROR(kernels::CheckIntegers("lengths", *lengths));
  TD_ASSIGN_OR_RETURN(const DType dtype, ReadPlainType(op.dtype()));
  if (!op.has_max_length()) return Invalid("max_length: expected a size, got none");
  const int64_t longest = op.max_length();
  if (longest < 0) return Invalid("max_length: expected 0 or more, got ", longest);
  Shape shape = lengths->spec.shape();
  shape.push_back(longest);
  TD_ASSIGN_OR_RETURN(const TensorView* out, binder.Result(dtype, shape));
  const FaultSlot fault = binder.OnFault([=](int64_t length) {
    return Invalid("lengths: expected values from 0 to ", longest, ", got ", length);
  });
  const kernels::SequenceRule rule = {op.reverse(), op.align_end()};
  return [=](Context& context) {
    return kernels::SequenceMask(context, rule, *lengths, fault.In(context), *out);
  };
}

}  // namespace tensord::engine
