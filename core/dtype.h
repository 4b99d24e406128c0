#pragma once

#include <cstdint>
#include <limits>

namespace tensord {

// The values are those of tensord.v1.DType.
enum class DType : uint8_t {
  kBool = 1,
  kU8,
  kI8,
  kU16,
  kI16,
  kI32,
  kI64,
  kF16,
  kBF16,
  kF32,
  kF64,
  // Packed: stored in blocks along the last axis. packed.h has the layouts.
  kI4,
  kQ4_0,
  kQ8_0,
  kQ4_K,
  kQ6_K,
};

constexpr bool IsInteger(DType dtype) { return dtype >= DType::kU8 && dtype <= DType::kI64; }
constexpr bool IsFloat(DType dtype) { return dtype >= DType::kF16 && dtype <= DType::kF64; }
constexpr bool IsPacked(DType dtype) { return dtype >= DType::kI4; }

// True for the float types whose every value is an f32 value.
constexpr bool ComputesInF32(DType dtype) { return dtype >= DType::kF16 && dtype <= DType::kF32; }

// A block of a type that is not packed is one element.
constexpr int BlockElements(DType dtype) {
  if (!IsPacked(dtype)) return 1;
  if (dtype == DType::kI4) return 2;
  return dtype >= DType::kQ4_K ? 256 : 32;
}

constexpr int BlockBytes(DType dtype) {
  switch (dtype) {
    case DType::kBool:
    case DType::kU8:
    case DType::kI8:
    case DType::kI4:
      return 1;
    case DType::kU16:
    case DType::kI16:
    case DType::kF16:
    case DType::kBF16:
      return 2;
    case DType::kI32:
    case DType::kF32:
      return 4;
    case DType::kI64:
    case DType::kF64:
      return 8;
    case DType::kQ4_0:
      return 18;
    case DType::kQ8_0:
      return 34;
    case DType::kQ4_K:
      return 144;
    case DType::kQ6_K:
      return 210;
  }
  return 0;
}

// `elements` is a whole number of blocks.
constexpr int64_t BytesOf(DType dtype, int64_t elements) {
  return elements / BlockElements(dtype) * BlockBytes(dtype);
}

// These two are for the integer types and bool.
constexpr int64_t HighestInteger(DType dtype) {
  if (dtype == DType::kBool) return 1;
  if (dtype >= DType::kI64) return std::numeric_limits<int64_t>::max();
  const bool is_unsigned = dtype == DType::kU8 || dtype == DType::kU16;
  return (int64_t{1} << (8 * BlockBytes(dtype) - (is_unsigned ? 0 : 1))) - 1;
}

constexpr int64_t LowestInteger(DType dtype) {
  const bool is_unsigned = dtype == DType::kBool || dtype == DType::kU8 || dtype == DType::kU16;
  return is_unsigned ? 0 : -HighestInteger(dtype) - 1;
}

// The largest finite value of a float type.
constexpr double HighestFloat(DType dtype) {
  if (dtype == DType::kF16) return 65504;
  if (dtype == DType::kBF16) return 0x1.FEp127;
  return dtype == DType::kF32 ? 0x1.FFFFFEp127 : std::numeric_limits<double>::max();
}

constexpr const char* DTypeName(DType dtype) {
  constexpr const char* kNames[] = {"bool", "u8",  "i8",  "u16", "i16",  "i32",  "i64",  "f16",
                                    "bf16", "f32", "f64", "i4",  "q4_0", "q8_0", "q4_k", "q6_k"};
  return kNames[static_cast<int>(dtype) - 1];
}

}  // namespace tensord
