// Each writes all of `out`, and reads its sources in the shape of `out`.
#pragma once

#include "tensord/kernels/context.h"
#include "tensord/kernels/elements/source.h"

namespace tensord::kernels {

// Rounds to the type of `out`, and saturates finite values.
absl::Status Cast(Context& context, const Source& source, const TensorView& out);
// The same for floats, except that a value too large for `out` becomes an infinity.
absl::Status Round(Context& context, const Source& source, const TensorView& out);

enum class Operation { kAdd, kSubtract, kMultiply, kDivide };

struct Arithmetic {
  Operation operation;
  Scalar alpha = 1;  // Scales b in a sum or a difference, and otherwise the result.
  Scalar beta = 0;   // Scales the third source, which is added unless beta is 0.
  DataFault* zero_divisor = nullptr;
};

absl::Status Calculate(Context& context, const Arithmetic& arithmetic, const Sources& sources,
                       const TensorView& out);

absl::Status Power(Context& context, const Sources& sources, DataFault* negative_exponent,
                   const TensorView& out);

// Integers have only the first two.
enum class Function { kAbs, kRelu, kSqrt, kRsqrt, kExp, kLog, kErf, kSigmoid, kSin, kCos, kTan };

// `alpha` scales the argument of sin, cos and tan.
absl::Status Apply(Context& context, Function function, double alpha, const TensorView& input,
                   const TensorView& out);

enum class Relation { kEqual, kNotEqual, kLess, kLessEqual, kGreater, kGreaterEqual };

// Compares in the compute type of `dtype`.
absl::Status Compare(Context& context, Relation relation, DType dtype, const Sources& sources,
                     const TensorView& out);

// The sources are the condition and the two choices.
absl::Status Where(Context& context, const Sources& sources, const TensorView& out);

// The sources are the value and its two bounds.
absl::Status Clip(Context& context, const Sources& sources, const TensorView& out);

struct Closeness {
  double relative;
  double absolute;
  bool equal_nan;
};

// These two write one bool. `domain` has the sources' type and shape.
absl::Status AllClose(Context& context, const Closeness& closeness, const TensorSpec& domain,
                      const Sources& sources, const TensorView& out);
absl::Status AllFinite(Context& context, const TensorView& input, const TensorView& out);

}  // namespace tensord::kernels
