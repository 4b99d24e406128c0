// The storage types, and conversion between them and the types that ops compute in: float,
// double and int64_t, or int32_t where that gives the same. The back ends convert alike.
#pragma once

#include <type_traits>

#include "tensord/kernels/portable.h"

#ifdef __CUDACC__
#include <cuda_bf16.h>
#endif

namespace tensord::kernels {

struct Bool {
  uint8_t byte;
};
struct F16 {
  uint16_t bits;
};
struct BF16 {
  uint16_t bits;
};

// Calls `visit` with a value of the storage type. `dtype` is not packed.
template <typename Visit>
TD_PORTABLE void VisitStorage(DType dtype, const Visit& visit) {
  if (dtype == DType::kF32) return visit(float{});
  switch (dtype) {
    case DType::kBool:
      return visit(Bool{});
    case DType::kU8:
      return visit(uint8_t{});
    case DType::kI8:
      return visit(int8_t{});
    case DType::kU16:
      return visit(uint16_t{});
    case DType::kI16:
      return visit(int16_t{});
    case DType::kI32:
      return visit(int32_t{});
    case DType::kI64:
      return visit(int64_t{});
    case DType::kF16:
      return visit(F16{});
    case DType::kBF16:
      return visit(BF16{});
    default:
      return visit(double{});
  }
}

// Calls `visit` with an unsigned integer of that size.
template <typename Visit>
constexpr auto VisitBits(int bytes, const Visit& visit) {
  if (bytes == 1) return visit(uint8_t{});
  if (bytes == 2) return visit(uint16_t{});
  return bytes == 4 ? visit(uint32_t{}) : visit(uint64_t{});
}

// Calls `visit` with a value of the type that `dtype` computes in.
template <typename Visit>
auto VisitCompute(DType dtype, const Visit& visit) {
  if (ComputesInF32(dtype)) return visit(float{});
  return dtype == DType::kF64 ? visit(double{}) : visit(int64_t{});
}

// The same, with double for the integers.
template <typename Visit>
auto VisitFloatCompute(DType dtype, const Visit& visit) {
  return ComputesInF32(dtype) ? visit(float{}) : visit(double{});
}

constexpr DType ComputeType(DType dtype) {
  if (ComputesInF32(dtype)) return DType::kF32;
  return dtype == DType::kF64 ? DType::kF64 : DType::kI64;
}

TD_PORTABLE uint16_t FloatToF16(float value) {
#ifdef __CUDA_ARCH__
  return __half_as_ushort(__float2half_rn(value));
#else
  const uint32_t sign = std::bit_cast<uint32_t>(value) >> 16 & 0x8000;
  const float magnitude = std::abs(value);
  const auto bits = std::bit_cast<uint32_t>(magnitude);
  // After adding 0.5, a float's last place equals a subnormal f16's, so the addition rounds.
  const uint32_t subnormal = std::bit_cast<uint32_t>(magnitude + 0.5F) & 0x7FF;
  const uint32_t normal = (bits - ((127U - 15U) << 23) + 0xFFF + (bits >> 13 & 1)) >> 13;
  const uint32_t rounded = magnitude < 0x1p-14F ? subnormal : Min(normal, 0x7C00U);
  return IsNan(value) ? 0x7FFF : sign | rounded;
#endif
}

TD_PORTABLE uint16_t FloatToBF16(float value) {
#ifdef __CUDA_ARCH__
  return __bfloat16_as_ushort(__float2bfloat16_rn(value));
#else
  const auto bits = std::bit_cast<uint32_t>(value);
  return IsNan(value) ? 0x7FFF : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
#endif
}

// Rounds an inexact value to the neighbour whose last bit is set. Rounding that again, to a half
// type, gives what one rounding would.
TD_PORTABLE float ToOddFloat(double value) {
  const auto nearest = static_cast<float>(value);
  if (nearest == value || IsNan(nearest)) return nearest;
  const uint32_t toward_zero =
      std::bit_cast<uint32_t>(nearest) - (fabs(double{nearest}) > fabs(value) ? 1 : 0);
  return std::bit_cast<float>(toward_zero | 1);
}

template <typename C, typename T>
TD_PORTABLE C Widen(T stored) {
  if constexpr (std::is_same_v<T, Bool>) {
    return stored.byte != 0 ? 1 : 0;
  } else if constexpr (std::is_same_v<T, F16>) {
    return static_cast<C>(Floats{nullptr, DType::kF16}.Widen(stored.bits));
  } else if constexpr (std::is_same_v<T, BF16>) {
    return static_cast<C>(BF16ToFloat(stored.bits));
  } else {
    return static_cast<C>(stored);  // NOLINT(bugprone-signed-char-misuse): int8_t is a number.
  }
}

// To the nearest integer, ties to even, saturating. NaN gives 0.
template <typename T, typename C>
TD_PORTABLE T RoundToInteger(C value) {
  constexpr T kLowest = std::numeric_limits<T>::lowest();
  constexpr T kHighest = std::numeric_limits<T>::max();
  if constexpr (sizeof(T) <= 2 && std::is_same_v<C, float>) {
    // Adding 1.5 * 2^23 leaves the nearest integer in the low bits, without a slow conversion.
    const float bounded = Clamp<float>(IsNan(value) ? 0 : value, kLowest, kHighest);
    return static_cast<T>(std::bit_cast<uint32_t>(bounded + 0x1.8p23F));
  } else {
    const C rounded = std::rint(value);
    if (rounded >= static_cast<C>(kHighest)) return kHighest;
    if (rounded > static_cast<C>(kLowest)) return static_cast<T>(rounded);
    return rounded == rounded ? kLowest : 0;  // NOLINT(misc-redundant-expression)
  }
}

// An integer wraps into a narrower integer type. Everything else rounds to the nearest.
template <typename T, typename C>
TD_PORTABLE T Narrow(C value) {
  if constexpr (std::is_same_v<T, Bool>) {
    return {value != 0};
  } else if constexpr (std::is_class_v<T> && !std::is_same_v<C, float>) {
    return Narrow<T>(ToOddFloat(static_cast<double>(value)));
  } else if constexpr (std::is_same_v<T, F16>) {
    return {FloatToF16(value)};
  } else if constexpr (std::is_same_v<T, BF16>) {
    return {FloatToBF16(value)};
  } else if constexpr (std::is_integral_v<T> && !std::is_integral_v<C>) {
    return RoundToInteger<T>(value);
  } else {
    return static_cast<T>(value);
  }
}

// A buffer whose type is known only at run time, and is not packed.
struct Elements {
  void* data = nullptr;
  DType dtype = DType::kF32;

  template <typename C>
  TD_PORTABLE C Load(int64_t index) const {
    C value{};
    VisitStorage(dtype, [&]<typename T>(T /*type*/) {
      value = Widen<C>(static_cast<const T*>(data)[index]);
    });
    return value;
  }

  template <typename C>
  TD_PORTABLE void Store(int64_t index, C value) const {
    VisitStorage(dtype,
                 [&]<typename T>(T /*type*/) { static_cast<T*>(data)[index] = Narrow<T>(value); });
  }

  TD_PORTABLE Elements From(int64_t index) const {
    return {static_cast<char*>(data) + index * BlockBytes(dtype), dtype};
  }
};

// Four consecutive elements: what a GPU thread moves with one instruction, and a CPU with one SSE
// register.
inline constexpr int kVecSize = 4;

template <typename T>
struct alignas(sizeof(T) * kVecSize > 16 ? 16 : sizeof(T) * kVecSize) Vec4 {
  TD_PORTABLE T& operator[](int i) { return values[i]; }
  TD_PORTABLE const T& operator[](int i) const { return values[i]; }

  T values[kVecSize];
};

// Makes a vector of `element(0)` to `element(3)`.
template <typename Element>
TD_PORTABLE auto MakeVec4(const Element& element) {
  return Vec4<decltype(element(0))>{element(0), element(1), element(2), element(3)};
}

// For the CPU, which converts a chunk at a time. They exist for the compute types.
template <typename C>
void LoadChunk(Elements from, int64_t first, int64_t stride, int64_t count, C* to);
template <typename C>
void StoreChunk(const C* from, int64_t count, Elements to, int64_t first);

// Names from the first release.
template <typename T>
using Run = Vec4<T>;
inline constexpr int kRun = kVecSize;
template <typename Element>
TD_PORTABLE auto MakeRun(const Element& element) {
  return MakeVec4(element);
}

}  // namespace tensord::kernels
