// Arithmetic with one interface for float, double and int64_t. Integers wrap around.
#pragma once

#include <atomic>
#include <type_traits>

#include "tensord/kernels/portable.h"

namespace tensord::kernels {

TD_PORTABLE bool IsNan(double value) { return value != value; }
TD_PORTABLE bool IsNan(int64_t /*value*/) { return false; }

TD_PORTABLE double Exp(double x) { return std::exp(x); }

template <typename C>
TD_PORTABLE C Plus(C a, C b) {
  if constexpr (std::is_integral_v<C>) {
    return static_cast<C>(static_cast<uint64_t>(a) + static_cast<uint64_t>(b));
  } else {
    return a + b;
  }
}

template <typename C>
TD_PORTABLE C Times(C a, C b) {
  if constexpr (std::is_integral_v<C>) {
    return static_cast<C>(static_cast<uint64_t>(a) * static_cast<uint64_t>(b));
  } else {
    return a * b;
  }
}

template <typename C>
TD_PORTABLE C Magnitude(C value) {
  if constexpr (std::is_integral_v<C>) {
    return value < 0 ? Times<C>(value, -1) : value;
  } else {
    return std::abs(value);
  }
}

template <typename C>
TD_PORTABLE bool IsInfinite(C value) {
  return !std::is_integral_v<C> && Magnitude(value) == std::numeric_limits<C>::infinity();
}

// NaN if either is.
template <typename C>
TD_PORTABLE C MaxOrNan(C a, C b) {
  return a < b || IsNan(b) ? b : a;
}

// Below every other value.
template <typename C>
inline constexpr C kBottom = std::is_integral_v<C> ? std::numeric_limits<C>::lowest()
                                                   : -std::numeric_limits<C>::infinity();

// A byte in device memory that any thread may clear. Reading it first spares most of the writes.
struct SharedFlag {
  TD_PORTABLE void Clear() const {
#ifdef __CUDA_ARCH__
    if (*byte != 0) *byte = 0;
#else
    const std::atomic_ref<uint8_t> shared(*byte);
    if (shared.load(std::memory_order_relaxed) != 0) shared.store(0, std::memory_order_relaxed);
#endif
  }

  uint8_t* byte;
};

}  // namespace tensord::kernels
