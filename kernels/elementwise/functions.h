// The function objects behind elementwise.h. Each chooses its operation once per run.
#pragma once

#include "tensord/kernels/elements/map.h"
#include "tensord/kernels/elementwise/elementwise.h"
#include "tensord/kernels/elementwise/power.h"

namespace tensord::kernels {

template <typename C>
struct SaturateRun {
  using Compute = C;
  static constexpr int kInputs = 1;

  TD_PORTABLE Run<C> operator()(int64_t /*first*/, const Run<C>* in) const {
    return MakeRun(
        [&](int i) { return IsInfinite(in[0][i]) ? in[0][i] : Clamp(in[0][i], low, high); });
  }

  C low;
  C high;
};

template <typename C>
struct ArithmeticRun {
  using Compute = C;
  static constexpr int kInputs = 3;

  TD_PORTABLE Run<C> operator()(int64_t /*first*/, const Run<C>* in) const {
    const Run<C> result = Combine(in[0], in[1]);
    if (beta == 0) return result;
    return MakeRun([&](int i) { return Plus(result[i], Times(beta, in[2][i])); });
  }

  TD_PORTABLE Run<C> Combine(const Run<C>& a, const Run<C>& b) const {
    if (operation == Operation::kMultiply) {
      return MakeRun([&](int i) { return Times(alpha, Times(a[i], b[i])); });
    }
    if (operation == Operation::kDivide)
      return MakeRun([&](int i) { return Quotient(a[i], b[i]); });
    const C factor = operation == Operation::kAdd ? alpha : Times<C>(alpha, -1);
    return MakeRun([&](int i) { return Plus(a[i], Times(factor, b[i])); });
  }

  TD_PORTABLE C Quotient(C a, C b) const {
    if constexpr (std::is_integral_v<C>) {
      a = Times(alpha, a);
      if (b == 0) zero_divisor->Raise(0);
      if (b == 0 || b == -1) return Times(a, b);  // The lowest integer over -1 would trap.
      const C truncated = a / b;
      return truncated - (truncated * b != a && (a < 0) != (b < 0) ? 1 : 0);
    } else {
      return alpha * (a / b);
    }
  }

  Operation operation;
  C alpha;
  C beta;
  DataFault* zero_divisor;
};

template <typename C>
struct PowerRun {
  using Compute = C;
  static constexpr int kInputs = 2;

  TD_PORTABLE Run<C> operator()(int64_t /*first*/, const Run<C>* in) const {
    const Run<C>& exponents = in[1];
    if (exponents[0] == 2 && exponents[1] == 2 && exponents[2] == 2 && exponents[3] == 2) {
      return MakeRun([&](int i) { return Times(in[0][i], in[0][i]); });
    }
#ifdef __CUDA_ARCH__
    if constexpr (std::is_same_v<C, float>) {
      bool all_usual = true;
      const Run<C> powers =
          MakeRun([&](int i) { return UsualPower(in[0][i], in[1][i], all_usual); });
      if (all_usual)
        return MakeRun([&](int i) { return in[1][i] == 2 ? in[0][i] * in[0][i] : powers[i]; });
    }
#endif
    return MakeRun([&](int i) { return Raised(in[0][i], in[1][i]); });
  }

  TD_PORTABLE C Raised(C base, C exponent) const {
    if constexpr (std::is_integral_v<C>) {
      if (exponent < 0) negative_exponent->Raise(exponent);
      C result = 1;
      for (; exponent > 0; exponent /= 2, base = Times(base, base)) {
        if (exponent % 2 != 0) result = Times(result, base);
      }
      return result;
    } else {
      if (exponent == 2) return base * base;
#ifdef __CUDA_ARCH__
      // A result must not depend on its neighbours.
      if constexpr (std::is_same_v<C, float>) {
        bool usual = true;
        const C power = UsualPower(base, exponent, usual);
        if (usual) return power;
      }
#endif
      return std::pow(base, exponent);
    }
  }

  DataFault* negative_exponent;
};

template <typename C>
struct FunctionRun {
  using Compute = C;
  static constexpr int kInputs = 1;

  TD_PORTABLE Run<C> operator()(int64_t /*first*/, const Run<C>* in) const {
    const Run<C>& x = in[0];
    if (function == Function::kAbs) return MakeRun([&](int i) { return Magnitude(x[i]); });
    if constexpr (!std::is_integral_v<C>) {
      switch (function) {
        case Function::kSqrt:
          return MakeRun([&](int i) { return std::sqrt(x[i]); });
        case Function::kRsqrt:
          return MakeRun([&](int i) { return 1 / std::sqrt(x[i]); });
        case Function::kExp:
          return MakeRun([&](int i) { return Exp(x[i]); });
        case Function::kLog:
          return MakeRun([&](int i) { return std::log(x[i]); });
        case Function::kErf:
          return MakeRun([&](int i) { return std::erf(x[i]); });
        case Function::kSigmoid:
          return MakeRun([&](int i) { return 1 / (1 + Exp(-x[i])); });
        case Function::kSin:
          return MakeRun([&](int i) { return std::sin(alpha * x[i]); });
        case Function::kCos:
          return MakeRun([&](int i) { return std::cos(alpha * x[i]); });
        case Function::kTan:
          return MakeRun([&](int i) { return std::tan(alpha * x[i]); });
        default:
          break;
      }
    }
    return MakeRun([&](int i) { return Max<C>(x[i], 0); });
  }

  Function function;
  C alpha;
};

// The result for each way in which two values can relate.
template <typename C>
struct CompareRun {
  using Compute = C;
  static constexpr int kInputs = 2;

  TD_PORTABLE Run<C> operator()(int64_t /*first*/, const Run<C>* in) const {
    return MakeRun([&](int i) {
      const C a = in[0][i];
      const C b = in[1][i];
      return a < b ? less : (a > b ? greater : (a == b ? equal : unordered));
    });
  }

  C less;
  C equal;
  C greater;
  C unordered;
};

template <typename C>
struct ChooseRun {
  using Compute = C;
  static constexpr int kInputs = 3;

  TD_PORTABLE Run<C> operator()(int64_t /*first*/, const Run<C>* in) const {
    if (!clips) return MakeRun([&](int i) { return in[0][i] != 0 ? in[1][i] : in[2][i]; });
    return MakeRun([&](int i) {
      const C raised = MaxOrNan(in[0][i], in[1][i]);
      return IsNan(in[2][i]) ? in[2][i] : Min(raised, in[2][i]);
    });
  }

  bool clips;
};

template <typename C>
struct AllCloseRun {
  using Compute = C;
  static constexpr int kInputs = 2;

  TD_PORTABLE Run<C> operator()(int64_t /*first*/, const Run<C>* in) const {
    bool all = true;
    for (int i = 0; i < kRun; ++i) {
      const C a = in[0][i];
      const C b = in[1][i];
      const bool near = Magnitude(a - b) <= absolute + relative * Magnitude(b) && !IsInfinite(b);
      all &= near || a == b || (equal_nan && IsNan(a) && IsNan(b));
    }
    if (!all) flag.Clear();
    return {};
  }

  C relative;
  C absolute;
  bool equal_nan;
  SharedFlag flag;
};

template <typename C>
struct AllFiniteRun {
  using Compute = C;
  static constexpr int kInputs = 1;

  TD_PORTABLE Run<C> operator()(int64_t /*first*/, const Run<C>* in) const {
    if (IsNan(in[0][0] * 0 + in[0][1] * 0 + in[0][2] * 0 + in[0][3] * 0)) flag.Clear();
    return {};
  }

  SharedFlag flag;
};

}  // namespace tensord::kernels
