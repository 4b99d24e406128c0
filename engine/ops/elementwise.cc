// The ops that look at each element by itself.
#include "tensord/kernels/elementwise/elementwise.h"

#include "tensord/engine/ops/arguments.h"

namespace tensord::engine {
namespace {

using kernels::Function;
using kernels::Operation;
using kernels::Relation;

// The same as Unify, for numbers that become part of the result. Floats compute in at least f32,
// so a number need not fit a half type.
absl::StatusOr<TensorSpec> UnifyValues(std::initializer_list<Term> terms) {
  TD_ASSIGN_OR_RETURN(TensorSpec spec, Unify(terms));
  for (const Term& term : terms) {
    if (term.tensor != nullptr) continue;
    const DType dtype = IsFloat(spec.dtype()) ? kernels::ComputeType(spec.dtype()) : spec.dtype();
    TD_RETURN_IF_ERROR(CheckFits(term.name, term.number, dtype));
  }
  return spec;
}

// The value that a float type stores for a number, so that 0.1 equals a stored 0.1.
Scalar AsStored(Scalar number, DType dtype) {
  if (!IsFloat(dtype)) return number;
  double cell = 0;
  const kernels::Elements stored = {&cell, dtype};
  stored.Store(0, number.as<double>());
  return stored.Load<double>(0);
}

absl::StatusOr<Kernel> BindFunction(Binder& binder, const v1::Operand& operand, Function function,
                                    double alpha) {
  TD_ASSIGN_OR_RETURN(const TensorView* input, binder.Input("input", operand));
  const DType dtype = input->spec.dtype();
  TD_RETURN_IF_ERROR(function <= Function::kRelu ? CheckNotBool("input", dtype)
                                                 : CheckFloatType("input", dtype));
  TD_ASSIGN_OR_RETURN(const TensorView* out, binder.ElementwiseResult(dtype, input->spec.shape()));
  return [=](Context& context) { return kernels::Apply(context, function, alpha, *input, *out); };
}

// A bound beyond the range of an integer type, on the side where it cuts nothing, is no error.
absl::Status FitBound(Term& bound, DType dtype, bool upper) {
  if (bound.tensor != nullptr || IsFloat(dtype)) return absl::OkStatus();
  const Scalar end = upper ? HighestInteger(dtype) : LowestInteger(dtype);
  const double beyond = bound.number.as<double>() - end.as<double>();
  if (upper ? beyond > 0 : beyond < 0) bound.number = end;
  return CheckFits(bound.name, bound.number, dtype);
}

}  // namespace

absl::StatusOr<Kernel> Bind(const v1::ArithmeticOp& op, Binder& binder) {
  TD_ASSIGN_OR_RETURN(const Term a, Term::Bind(binder, "a", op.a()));
  TD_ASSIGN_OR_RETURN(const Term b, Term::Bind(binder, "b", op.b()));
  TD_ASSIGN_OR_RETURN(const Accumulation added, Accumulation::Bind(binder, op));
  TD_ASSIGN_OR_RETURN(const TensorSpec spec, UnifyValues({a, b, added.term}));
  TD_RETURN_IF_ERROR(CheckNotBool(a.tensor ? "a" : "b", spec.dtype()));
  const double alpha = AlphaOf(op);
  TD_RETURN_IF_ERROR(CheckFactor("alpha", alpha, spec.dtype()));
  TD_RETURN_IF_ERROR(CheckFactor("beta", added.beta, spec.dtype()));
  TD_ASSIGN_OR_RETURN(const Operation operation,
                      MemberOfFamily<Operation>(binder, {{v1::Op::kAdd, Operation::kAdd},
                                                         {v1::Op::kSubtract, Operation::kSubtract},
                                                         {v1::Op::kMultiply, Operation::kMultiply},
                                                         {v1::Op::kDivide, Operation::kDivide}}));
  TD_ASSIGN_OR_RETURN(const TensorView* out, binder.ElementwiseResult(spec.dtype(), spec.shape()));
  const FaultMessage zero = [](int64_t /*zero*/) { return Invalid("b: integer division by zero"); };
  const bool divides_integers = operation == Operation::kDivide && !IsFloat(spec.dtype());
  const FaultSlot fault = binder.OnFault(divides_integers ? zero : nullptr);
  return [=](Context& context) {
    const Shape& shape = out->spec.shape();
    return kernels::Calculate(context, {operation, alpha, added.beta, fault.In(context)},
                              {a.In(shape), b.In(shape), added.term.In(shape)}, *out);
  };
}

absl::StatusOr<Kernel> Bind(const v1::PowOp& op, Binder& binder) {
  TD_ASSIGN_OR_RETURN(const Term base, Term::Bind(binder, "base", op.base()));
  TD_ASSIGN_OR_RETURN(const Term exponent, Term::Bind(binder, "exponent", op.exponent()));
  TD_ASSIGN_OR_RETURN(const TensorSpec spec, UnifyValues({base, exponent}));
  TD_RETURN_IF_ERROR(CheckNotBool(base.tensor ? "base" : "exponent", spec.dtype()));
  TD_ASSIGN_OR_RETURN(const TensorView* out, binder.ElementwiseResult(spec.dtype(), spec.shape()));
  const FaultMessage negative = [](int64_t value) {
    return Invalid("exponent: expected 0 or more for integers, got ", value);
  };
  const FaultSlot fault = binder.OnFault(IsFloat(spec.dtype()) ? nullptr : negative);
  return [=](Context& context) {
    const Shape& shape = out->spec.shape();
    return kernels::Power(context, {base.In(shape), exponent.In(shape)}, fault.In(context), *out);
  };
}

absl::StatusOr<Kernel> Bind(const v1::UnaryOp& op, Binder& binder) {
  TD_ASSIGN_OR_RETURN(const Function function,
                      MemberOfFamily<Function>(binder, {{v1::Op::kAbs, Function::kAbs},
                                                        {v1::Op::kRelu, Function::kRelu},
                                                        {v1::Op::kSqrt, Function::kSqrt},
                                                        {v1::Op::kRsqrt, Function::kRsqrt},
                                                        {v1::Op::kExp, Function::kExp},
                                                        {v1::Op::kLog, Function::kLog},
                                                        {v1::Op::kErf, Function::kErf},
                                                        {v1::Op::kSigmoid, Function::kSigmoid}}));
  return BindFunction(binder, op.input(), function, 1);
}

absl::StatusOr<Kernel> Bind(const v1::TrigonometricOp& op, Binder& binder) {
  TD_ASSIGN_OR_RETURN(const Function function,
                      MemberOfFamily<Function>(binder, {{v1::Op::kSin, Function::kSin},
                                                        {v1::Op::kCos, Function::kCos},
                                                        {v1::Op::kTan, Function::kTan}}));
  return BindFunction(binder, op.input(), function, AlphaOf(op));
}

absl::StatusOr<Kernel> Bind(const v1::ClipOp& op, Binder& binder) {
  TD_ASSIGN_OR_RETURN(const TensorView* input, binder.Input("input", op.input()));
  TD_ASSIGN_OR_RETURN(Term low, Term::Bind(binder, "min", op.min(), -HUGE_VAL));
  TD_ASSIGN_OR_RETURN(Term high, Term::Bind(binder, "max", op.max(), HUGE_VAL));
  TD_ASSIGN_OR_RETURN(const TensorSpec spec, Unify({{"input", input}, low, high}));
  TD_RETURN_IF_ERROR(FitBound(low, spec.dtype(), false));
  TD_RETURN_IF_ERROR(FitBound(high, spec.dtype(), true));
  TD_ASSIGN_OR_RETURN(const TensorView* out, binder.ElementwiseResult(spec.dtype(), spec.shape()));
  return [=](Context& context) {
    const Shape& shape = out->spec.shape();
    return kernels::Clip(context, {Source(*input, shape), low.In(shape), high.In(shape)}, *out);
  };
}

absl::StatusOr<Kernel> Bind(const v1::CompareOp& op, Binder& binder) {
  TD_ASSIGN_OR_RETURN(Term a, Term::Bind(binder, "a", op.a()));
  TD_ASSIGN_OR_RETURN(Term b, Term::Bind(binder, "b", op.b()));
  TD_ASSIGN_OR_RETURN(const TensorSpec spec, Unify({a, b}));
  DType dtype = spec.dtype();
  a.number = AsStored(a.number, dtype);
  b.number = AsStored(b.number, dtype);
  if (!IsFloat(dtype) && !(a.number.whole() && b.number.whole())) dtype = DType::kF64;
  TD_ASSIGN_OR_RETURN(
      const Relation relation,
      MemberOfFamily<Relation>(binder, {{v1::Op::kEqual, Relation::kEqual},
                                        {v1::Op::kNotEqual, Relation::kNotEqual},
                                        {v1::Op::kLess, Relation::kLess},
                                        {v1::Op::kLessEqual, Relation::kLessEqual},
                                        {v1::Op::kGreater, Relation::kGreater},
                                        {v1::Op::kGreaterEqual, Relation::kGreaterEqual}}));
  TD_ASSIGN_OR_RETURN(const TensorView* out, binder.ElementwiseResult(DType::kBool, spec.shape()));
  return [=](Context& context) {
    const Shape& shape = out->spec.shape();
    return kernels::Compare(context, relation, dtype, {a.In(shape), b.In(shape)}, *out);
  };
}

absl::StatusOr<Kernel> Bind(const v1::WhereOp& op, Binder& binder) {
  TD_ASSIGN_OR_RETURN(const TensorView* condition,
                      binder.Input("condition", op.condition(), {.number_as = DType::kBool}));
  if (condition->spec.dtype() != DType::kBool) {
    return Invalid("condition: expected the type bool, got ", DTypeName(condition->spec.dtype()));
  }
  TD_ASSIGN_OR_RETURN(const Term a, Term::Bind(binder, "a", op.a()));
  TD_ASSIGN_OR_RETURN(const Term b, Term::Bind(binder, "b", op.b()));
  TD_ASSIGN_OR_RETURN(const TensorSpec spec, UnifyValues({a, b}));
  const auto shape = kernels::BroadcastShapes(spec.shape(), condition->spec.shape());
  if (!shape) {
    return Invalid("condition: expected a shape that broadcasts with ", ShapeText(spec.shape()),
                   ", got ", ShapeText(condition->spec.shape()));
  }
  TD_ASSIGN_OR_RETURN(const TensorView* out, binder.ElementwiseResult(spec.dtype(), *shape));
  return [=](Context& context) {
    return kernels::Where(context, {Source(*condition, *shape), a.In(*shape), b.In(*shape)}, *out);
  };
}

absl::StatusOr<Kernel> Bind(const v1::AllFiniteOp& op, Binder& binder) {
  TD_ASSIGN_OR_RETURN(const TensorView* input, binder.Input("input", op.input()));
  TD_ASSIGN_OR_RETURN(const TensorView* out, binder.Result(DType::kBool, {}));
  return [=](Context& context) { return kernels::AllFinite(context, *input, *out); };
}

absl::StatusOr<Kernel> Bind(const v1::AllCloseOp& op, Binder& binder) {
  TD_ASSIGN_OR_RETURN(Term a, Term::Bind(binder, "a", op.a()));
  TD_ASSIGN_OR_RETURN(Term b, Term::Bind(binder, "b", op.b()));
  TD_ASSIGN_OR_RETURN(const TensorSpec spec, Unify({a, b}));
  a.number = AsStored(a.number, spec.dtype());
  b.number = AsStored(b.number, spec.dtype());
  // Two small tensors can broadcast to a huge shape, and no output's size limits the work here.
  if (spec.elements() > int64_t{1} << 40) {
    return Invalid("b: expected at most 2^40 pairs to compare, got ", ShapeText(spec.shape()));
  }
  const kernels::Closeness closeness = {op.has_rtol() ? op.rtol() : 1e-5,
                                        op.has_atol() ? op.atol() : 1e-8, op.equal_nan()};
  if (!(closeness.relative >= 0 && closeness.absolute >= 0)) {
    return Invalid("rtol and atol: expected 0 or more, got ", closeness.relative, " and ",
                   closeness.absolute);
  }
  TD_ASSIGN_OR_RETURN(const TensorView* out, binder.Result(DType::kBool, {}));
  binder.AddWork(spec, 4);
  return [=](Context& context) {
    return kernels::AllClose(context, closeness, spec, {a.In(spec.shape()), b.In(spec.shape())},
                             *out);
  };
}

}  // namespace tensord::engine
