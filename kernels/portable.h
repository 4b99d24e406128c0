// Arithmetic that the CPU and the GPU share. Both compile it without fused multiply-add, so both
// get the same bits.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>

#include "tensord/core/element.h"

#ifdef __CUDACC__
#include <cuda_fp16.h>
#define TD_PORTABLE __host__ __device__ __forceinline__
#else
#define TD_PORTABLE __attribute__((always_inline)) inline
#endif

namespace tensord::kernels {

inline constexpr float kInfinity = std::numeric_limits<float>::infinity();

// Unlike std::min and std::max these take values, so that device code can pass constants.
template <typename T>
TD_PORTABLE T Min(T a, T b) {
  return b < a ? b : a;
}
template <typename T>
TD_PORTABLE T Max(T a, T b) {
  return a < b ? b : a;
}
// A NaN stays a NaN.
template <typename T>
TD_PORTABLE T Clamp(T value, T low, T high) {
  return Min(Max(value, low), high);
}

constexpr int64_t CeilDiv(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t RoundUp(int64_t a, int64_t b) { return CeilDiv(a, b) * b; }

// The bits that tell `count` values apart.
constexpr int BitsFor(int64_t count) {
  return count <= 1 ? 0 : static_cast<int>(std::bit_width(static_cast<uint64_t>(count - 1)));
}

TD_PORTABLE bool IsFinite(float value) { return fabsf(value) < kInfinity; }
TD_PORTABLE bool IsNan(float value) { return value != value; }

// Starts loading a line into the GPU's first cache. It does nothing on the CPU.
TD_PORTABLE void PrefetchOnGpu([[maybe_unused]] const void* address) {
#ifdef __CUDA_ARCH__
  asm volatile("prefetch.L1 [%0];" ::"l"(address));
#endif
}

// An integer that sorts as the float does. -0 equals +0, and every NaN is the largest value.
TD_PORTABLE uint32_t ToOrdered(float value) {
  if (IsNan(value)) return ~0U;
  const auto bits = std::bit_cast<uint32_t>(value + 0.0F);
  return (bits >> 31) != 0 ? ~bits : bits | 0x80000000U;
}

TD_PORTABLE float FromOrdered(uint32_t ordered) {
  return std::bit_cast<float>((ordered >> 31) != 0 ? ordered & 0x7FFFFFFFU : ~ordered);
}

// e^x within 2 units in the last place. The platforms' own expf differ in the last bit, which
// would let the back ends order near-equal scores differently.
TD_PORTABLE float Exp(float x) {
  const float bounded = Clamp(x, -104.0F, 89.0F);
  constexpr float kRounder = 0x1.8p23F;  // Adding it leaves the nearest integer in the low bits.
  const float shifted = bounded * 1.44269504F + kRounder;
  const float n = shifted - kRounder;
  // ln 2 in two parts, the first short enough that its product with n is exact.
  const float r = (bounded - n * 0x1.62ep-1F) - n * 3.19461849e-5F;
  float series = 1.0F / 5040;
  series = series * r + 1.0F / 720;
  series = series * r + 1.0F / 120;
  series = series * r + 1.0F / 24;
  series = series * r + 1.0F / 6;
  series = series * r + 0.5F;
  series = series * (r * r) + r + 1.0F;
  // 2^n as two factors, since it may itself be outside the range of a float.
  const uint32_t biased =
      std::bit_cast<uint32_t>(shifted) - std::bit_cast<uint32_t>(kRounder) + 254;
  const uint32_t half = biased >> 1;
  return series * std::bit_cast<float>(half << 23) * std::bit_cast<float>((biased - half) << 23);
}

TD_PORTABLE float Sigmoid(float x) { return 1 / (1 + Exp(-x)); }

// An f32, f16 or bf16 buffer, read as f32.
struct Floats {
  const void* data = nullptr;
  DType dtype = DType::kF32;

  TD_PORTABLE float operator[](int64_t index) const {
    if (dtype == DType::kF32) return static_cast<const float*>(data)[index];
    return Widen(static_cast<const uint16_t*>(data)[index]);
  }

  TD_PORTABLE Floats From(int64_t index) const {
    return {static_cast<const char*>(data) + index * BlockBytes(dtype), dtype};
  }

  TD_PORTABLE float Widen(uint16_t bits) const {
    if (dtype == DType::kBF16) return BF16ToFloat(bits);
#ifdef __CUDA_ARCH__
    return __half2float(__ushort_as_half(bits));
#else
    return F16ToFloat(bits);
#endif
  }
};

// A buffer of any integer type.
struct Integers {
  const void* data = nullptr;
  DType dtype = DType::kI32;

  TD_PORTABLE int64_t operator[](int64_t index) const { return IntegerAt(data, dtype, index); }
};

// A parameter with a value per image or per class. When all are equal it needs no table.
template <typename T>
struct Lookup {
  T common{};
  const T* table = nullptr;

  TD_PORTABLE T operator[](int64_t index) const { return table != nullptr ? table[index] : common; }
};

}  // namespace tensord::kernels
