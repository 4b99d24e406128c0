#include "tensord/kernels/elementwise/elementwise.h"

#include "tensord/kernels/elementwise/functions.h"

namespace tensord::kernels {
namespace {

template <typename C>
SaturateFunction<C> SaturationFor(DType dtype) {
  SaturateFunction<C> bounds = {std::numeric_limits<C>::lowest(), std::numeric_limits<C>::max()};
  if (IsFloat(dtype) && HighestFloat(dtype) < static_cast<double>(bounds.high)) {
    bounds.high = static_cast<C>(HighestFloat(dtype));
    bounds.low = -bounds.high;
  }
  // A float saturates by itself as it is stored in an integer.
  if (std::is_integral_v<C> && IsInteger(dtype)) {
    bounds = {static_cast<C>(LowestInteger(dtype)), static_cast<C>(HighestInteger(dtype))};
  }
  return bounds;
}

// A float holds the narrow integers exactly, and is faster than an int64_t.
DType FloatIfNarrow(DType dtype) { return BlockBytes(dtype) <= 2 ? DType::kF32 : dtype; }

absl::Status Choose(Context& context, bool clips, const Sources& sources, const TensorView& out) {
  return VisitCompute(FloatIfNarrow(out.spec.dtype()), [&]<typename C>(C /*type*/) {
    return Map(context, out, sources, ChooseFunction<C>{clips});
  });
}

// `out` may be in host memory, which is too slow for many threads to poll.
absl::Status CheckAll(Context& context, const TensorView& out,
                      absl::FunctionRef<absl::Status(SharedFlag)> check) {
  TD_ASSIGN_OR_RETURN(const Temporary flag, MakeTemporary(context, DType::kBool, {}));
  TD_RETURN_IF_ERROR(Cast(context, Scalar(1), flag));
  TD_RETURN_IF_ERROR(check({flag.as<uint8_t>()}));
  return Cast(context, Source(flag, out.spec.shape()), out);
}

}  // namespace

absl::Status Cast(Context& context, const Source& source, const TensorView& out) {
  const DType from = source.is_number() ? out.spec.dtype() : source.elements.dtype;
  return VisitCompute(FloatIfNarrow(from), [&]<typename C>(C /*type*/) {
    return Map(context, out, {source}, SaturationFor<C>(out.spec.dtype()));
  });
}

absl::Status Round(Context& context, const Source& source, const TensorView& out) {
  return VisitFloatCompute(source.elements.dtype, [&]<typename C>(C /*type*/) {
    return Map(context, out, {source}, SaturateFunction<C>{kBottom<C>, -kBottom<C>});
  });
}

absl::Status Calculate(Context& context, const Arithmetic& arithmetic, const Sources& sources,
                       const TensorView& out) {
  const auto calculate = [&]<typename C>(C /*type*/) {
    return Map(context, out, sources,
               ArithmeticFunction<C>{arithmetic.operation, arithmetic.alpha.as<C>(),
                                     arithmetic.beta.as<C>(), arithmetic.zero_divisor});
  };
  const DType dtype = out.spec.dtype();
  // Sums and products wrap alike in any type that is wide enough.
  const bool narrow = dtype <= DType::kI32 && arithmetic.operation != Operation::kDivide;
  return narrow ? calculate(int32_t{}) : VisitCompute(dtype, calculate);
}

absl::Status Power(Context& context, const Sources& sources, DataFault* negative_exponent,
                   const TensorView& out) {
  return VisitCompute(out.spec.dtype(), [&]<typename C>(C /*type*/) {
    return Map(context, out, sources, PowerFunction<C>{negative_exponent});
  });
}

absl::Status Apply(Context& context, Function function, double alpha, const TensorView& input,
                   const TensorView& out) {
  return VisitCompute(out.spec.dtype(), [&]<typename C>(C /*type*/) {
    return Map(context, out, {Source(input)}, UnaryFunction<C>{function, Scalar(alpha).as<C>()});
  });
}

absl::Status Compare(Context& context, Relation relation, DType dtype, const Sources& sources,
                     const TensorView& out) {
  using enum Relation;
  return VisitCompute(FloatIfNarrow(dtype), [&]<typename C>(C /*type*/) {
    const auto if_one_of = [&](auto... relations) -> C { return ((relation == relations) || ...); };
    return Map(context, out, sources,
               CompareFunction<C>{.less = if_one_of(kLess, kLessEqual, kNotEqual),
                                  .equal = if_one_of(kEqual, kLessEqual, kGreaterEqual),
                                  .greater = if_one_of(kGreater, kGreaterEqual, kNotEqual),
                                  .unordered = if_one_of(kNotEqual)});
  });
}

absl::Status Where(Context& context, const Sources& sources, const TensorView& out) {
  return Choose(context, false, sources, out);
}

absl::Status Clip(Context& context, const Sources& sources, const TensorView& out) {
  return Choose(context, true, sources, out);
}

absl::Status AllClose(Context& context, const Closeness& closeness, const TensorSpec& domain,
                      const Sources& sources, const TensorView& out) {
  return CheckAll(context, out, [&](SharedFlag flag) {
    return VisitFloatCompute(domain.dtype(), [&]<typename C>(C /*type*/) {
      return Map(
          context, {domain}, sources,
          AllCloseFunction<C>{static_cast<C>(closeness.relative),
                              static_cast<C>(closeness.absolute), closeness.equal_nan, flag});
    });
  });
}

absl::Status AllFinite(Context& context, const TensorView& input, const TensorView& out) {
  if (!IsFloat(input.spec.dtype())) return Cast(context, Scalar(1), out);
  return CheckAll(context, out, [&](SharedFlag flag) {
    return VisitFloatCompute(input.spec.dtype(), [&]<typename C>(C /*type*/) {
      return Map(context, {input.spec}, {Source(input)}, AllFiniteFunction<C>{flag});
    });
  });
}

}  // namespace tensord::kernels
