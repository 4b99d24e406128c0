// The function objects behind elementwise.h. Each chooses its operation once per vector.
#pragma once

#include "tensord/kernels/elements/map.h"
#include "tensord/kernels/elementwise/elementwise.h"
#include "tensord/kernels/elementwise/power.h"

namespace tensord::kernels {

// Whether an op whose result has the storage type `T` can compute in `C`.
template <typename C, typename T>
inline constexpr bool kComputes = std::is_same_v<C, T> ||
                                  (std::is_same_v<C, float> &&
                                   (std::is_same_v<T, F16> || std::is_same_v<T, BF16>)) ||
                                  (std::is_integral_v<C> &&
                                   (std::is_integral_v<T> || std::is_same_v<T, Bool>)&&sizeof(T) <=
                                       sizeof(C));

template <typename C>
struct SaturateFunction {
  using Compute = C;
  static constexpr int kInputs = 1;

  TD_PORTABLE Vec4<C> operator()(int64_t /*first*/, const Vec4<C>* in) const {
    return MakeVec4(
        [&](int i) { return IsInfinite(in[0][i]) ? in[0][i] : Clamp(in[0][i], low, high); });
  }

  C low;
  C high;
};

template <typename C>
struct ArithmeticFunction {
  using Compute = C;
  static constexpr int kInputs = 3;
  template <typename T>
  static constexpr bool kWrites = kComputes<C, T>;

  TD_PORTABLE Vec4<C> operator()(int64_t /*first*/, const Vec4<C>* in) const {
    const Vec4<C> result = Combine(in[0], in[1]);
    if (beta == 0) return result;
    return MakeVec4([&](int i) { return Plus(result[i], Times(beta, in[2][i])); });
  }

  TD_PORTABLE Vec4<C> Combine(const Vec4<C>& a, const Vec4<C>& b) const {
    if (operation == Operation::kMultiply) {
      return MakeVec4([&](int i) { return Times(alpha, Times(a[i], b[i])); });
    }
    if (operation == Operation::kDivide)
      return MakeVec4([&](int i) { return Quotient(a[i], b[i]); });
    const C factor = operation == Operation::kAdd ? alpha : Times<C>(alpha, -1);
    return MakeVec4([&](int i) { return Plus(a[i], Times(factor, b[i])); });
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
struct PowerFunction {
  using Compute = C;
  static constexpr int kInputs = 2;
  template <typename T>
  static constexpr bool kWrites = kComputes<C, T>;

  TD_PORTABLE Vec4<C> operator()(int64_t /*first*/, const Vec4<C>* in) const {
    const Vec4<C>& exponents = in[1];
    if (exponents[0] == 2 && exponents[1] == 2 && exponents[2] == 2 && exponents[3] == 2) {
      return MakeVec4([&](int i) { return Times(in[0][i], in[0][i]); });
    }
#ifdef __CUDA_ARCH__
    if constexpr (std::is_same_v<C, float>) {
      bool all_usual = true;
      const Vec4<C> powers =
          MakeVec4([&](int i) { return UsualPower(in[0][i], in[1][i], all_usual); });
      if (all_usual)
        return MakeVec4([&](int i) { return in[1][i] == 2 ? in[0][i] * in[0][i] : powers[i]; });
    }
#endif
    return MakeVec4([&](int i) { return Raised(in[0][i], in[1][i]); });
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
      // Match the vector path above, so that a result does not depend on its neighbours.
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
struct UnaryFunction {
  using Compute = C;
  static constexpr int kInputs = 1;
  template <typename T>
  static constexpr bool kWrites = kComputes<C, T>;

  TD_PORTABLE Vec4<C> operator()(int64_t /*first*/, const Vec4<C>* in) const {
    const Vec4<C>& x = in[0];
    if (function == Function::kAbs) return MakeVec4([&](int i) { return Magnitude(x[i]); });
    if constexpr (!std::is_integral_v<C>) {
      switch (function) {
        case Function::kSqrt:
          return MakeVec4([&](int i) { return std::sqrt(x[i]); });
        case Function::kRsqrt:
          return MakeVec4([&](int i) { return 1 / std::sqrt(x[i]); });
        case Function::kExp:
          return MakeVec4([&](int i) { return Exp(x[i]); });
        case Function::kLog:
          return MakeVec4([&](int i) { return std::log(x[i]); });
        case Function::kErf:
          return MakeVec4([&](int i) { return std::erf(x[i]); });
        case Function::kSigmoid:
          return MakeVec4([&](int i) { return 1 / (1 + Exp(-x[i])); });
        case Function::kSin:
          return MakeVec4([&](int i) { return std::sin(alpha * x[i]); });
        case Function::kCos:
          return MakeVec4([&](int i) { return std::cos(alpha * x[i]); });
        case Function::kTan:
          return MakeVec4([&](int i) { return std::tan(alpha * x[i]); });
        default:
          break;
      }
    }
    return MakeVec4([&](int i) { return Max<C>(x[i], 0); });
  }

  Function function;
  C alpha;
};

// The result for each way in which two values can relate.
template <typename C>
struct CompareFunction {
  using Compute = C;
  static constexpr int kInputs = 2;
  template <typename T>
  static constexpr bool kWrites = std::is_same_v<T, Bool>;

  TD_PORTABLE Vec4<C> operator()(int64_t /*first*/, const Vec4<C>* in) const {
    return MakeVec4([&](int i) {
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
struct ChooseFunction {
  using Compute = C;
  static constexpr int kInputs = 3;
  template <typename T>
  static constexpr bool kWrites = kComputes<C, T> || (std::is_same_v<C, float> && sizeof(T) <= 2);

  TD_PORTABLE Vec4<C> operator()(int64_t /*first*/, const Vec4<C>* in) const {
    if (!clips) return MakeVec4([&](int i) { return in[0][i] != 0 ? in[1][i] : in[2][i]; });
    return MakeVec4([&](int i) {
      const C raised = MaxOrNan(in[0][i], in[1][i]);
      return IsNan(in[2][i]) ? in[2][i] : Min(raised, in[2][i]);
    });
  }

  bool clips;
};

template <typename C>
struct AllCloseFunction {
  using Compute = C;
  static constexpr int kInputs = 2;
  template <typename T>
  static constexpr bool kWrites = false;

  TD_PORTABLE Vec4<C> operator()(int64_t /*first*/, const Vec4<C>* in) const {
    bool all = true;
    for (int i = 0; i < kVecSize; ++i) {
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
struct AllFiniteFunction {
  using Compute = C;
  static constexpr int kInputs = 1;
  template <typename T>
  static constexpr bool kWrites = false;

  TD_PORTABLE Vec4<C> operator()(int64_t /*first*/, const Vec4<C>* in) const {
    if (IsNan(in[0][0] * 0 + in[0][1] * 0 + in[0][2] * 0 + in[0][3] * 0)) flag.Clear();
    return {};
  }

  SharedFlag flag;
};

// Names from the first release.
template <typename C>
using SaturateRun = SaturateFunction<C>;
template <typename C>
using ArithmeticRun = ArithmeticFunction<C>;
template <typename C>
using PowerRun = PowerFunction<C>;
template <typename C>
using CompareRun = CompareFunction<C>;
template <typename C>
using ChooseRun = ChooseFunction<C>;
template <typename C>
using AllCloseRun = AllCloseFunction<C>;
template <typename C>
using AllFiniteRun = AllFiniteFunction<C>;
template <typename C>
using FunctionRun = UnaryFunction<C>;

}  // namespace tensord::kernels
