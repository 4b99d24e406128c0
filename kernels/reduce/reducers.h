// A reducer lifts each element to a Total, combines totals in any order and grouping, and writes
// each result. `position` is the element's place along the reduced axis.
#pragma once

#include "tensord/kernels/elements/map.h"

namespace tensord::kernels {

template <typename C>
struct Summing {
  using Compute = C;
  using Total = C;

  TD_PORTABLE C Start() const { return 0; }
  TD_PORTABLE C Lift(C value, int64_t /*position*/) const {
    return norm ? Times(value, value) : value;
  }
  TD_PORTABLE C Combine(C a, C b) const { return Plus(a, b); }
  TD_PORTABLE void Finish(int64_t index, C total) const {
    if constexpr (!std::is_integral_v<C>) total = norm ? std::sqrt(total) : total / divisor;
    out.Store(index, Times(alpha, total));
  }

  bool norm;
  C alpha;
  C divisor;
  Elements out;
};

// Reverses the order of values, and is its own inverse.
template <typename C>
TD_PORTABLE C Mirrored(C value) {
  if constexpr (std::is_integral_v<C>) {
    return ~value;
  } else {
    return -value;
  }
}

template <typename C>
struct Extreme {
  using Compute = C;
  using Total = C;

  TD_PORTABLE C Start() const { return kBottom<C>; }
  TD_PORTABLE C Lift(C value, int64_t /*position*/) const {
    // The magnitude of the lowest integer saturates.
    if (magnitude)
      return std::is_integral_v<C> && value == kBottom<C> ? Mirrored(value) : Magnitude(value);
    return smallest ? Mirrored(value) : value;
  }
  TD_PORTABLE C Combine(C a, C b) const { return MaxOrNan(a, b); }
  TD_PORTABLE void Finish(int64_t index, C total) const {
    out.Store(index, smallest ? Mirrored(total) : total);
  }

  bool smallest;
  bool magnitude;
  Elements out;
};

template <typename C>
struct ArgExtreme {
  using Compute = C;
  struct Total {
    C value;
    int64_t position;
  };

  TD_PORTABLE Total Start() const { return {kBottom<C>, std::numeric_limits<int64_t>::max()}; }
  TD_PORTABLE Total Lift(C value, int64_t position) const {
    return {smallest ? Mirrored(value) : value, position};
  }
  TD_PORTABLE Total Combine(Total a, Total b) const {
    const bool earlier = b.position < a.position;
    const bool wins = IsNan(a.value) ? IsNan(b.value) && earlier
                                     : !(b.value <= a.value) || (b.value == a.value && earlier);
    return {wins ? b.value : a.value, wins ? b.position : a.position};
  }
  TD_PORTABLE void Finish(int64_t index, Total total) const {
    positions[index] = total.position;
    values.Store(index, smallest ? Mirrored(total.value) : total.value);
  }

  bool smallest;
  int64_t* positions;
  Elements values;
};

// The back ends' sums differ anyway, so each takes its fastest e^x.
template <typename C>
TD_PORTABLE C SoftmaxExp(C x) {
#ifdef __CUDA_ARCH__
  return std::exp(x);
#else
  return Exp(x);
#endif
}

// The largest value, and the sum of e^(x - largest), in one pass.
template <typename C>
struct ExpSumming {
  using Compute = C;
  struct Total {
    C largest;
    C sum;
  };

  TD_PORTABLE Total Start() const { return {kBottom<C>, 0}; }
  TD_PORTABLE Total Lift(C value, int64_t /*position*/) const { return {value, 1}; }
  TD_PORTABLE Total Combine(Total a, Total b) const {
    const C ratio = SoftmaxExp(a.largest == b.largest ? 0 : -Magnitude(a.largest - b.largest));
    const bool rises = b.largest > a.largest;
    return {rises ? b.largest : a.largest,
            (rises ? b.sum : a.sum) + (rises ? a.sum : b.sum) * ratio};
  }
  TD_PORTABLE void Finish(int64_t index, Total total) const {
    largest[index] = total.largest;
    sums[index] = total.sum + total.largest * 0;  // An infinity makes the whole line NaN.
  }

  C* largest;
  C* sums;
};

// The second pass of softmax, or with no `largest`, of normalize.
template <typename C>
struct ScaleLinesFunction {
  using Compute = C;
  static constexpr int kInputs = 1;

  TD_PORTABLE Vec4<C> operator()(int64_t first, const Vec4<C>* in) const {
    int64_t outer = first;
    const int64_t within = slab.Peel(outer);
    Vec4<int64_t> lines = {outer, outer, outer, outer};
    if (inner.value() != 1 || within + kVecSize > slab.value()) {
      lines = MakeVec4([&](int i) {
        int64_t index = Min(first + i, last);
        const int64_t start = slab.Divide(index) * inner.value();
        return start + inner.Peel(index);
      });
    }
    if (largest == nullptr) {
      return MakeVec4([&](int i) { return in[0][i] / Max(divisors[lines[i]], epsilon); });
    }
    return MakeVec4(
        [&](int i) { return SoftmaxExp(in[0][i] - largest[lines[i]]) / divisors[lines[i]]; });
  }

  const C* largest;
  const C* divisors;
  C epsilon;
  Divisor slab;  // The line's length times `inner`.
  Divisor inner;
  int64_t last;
};

// Names from the first release.
template <typename C>
using ScaleLinesRun = ScaleLinesFunction<C>;

}  // namespace tensord::kernels
