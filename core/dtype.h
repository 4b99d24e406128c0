#pragma once

#include <cstdint>

namespace tensord {

// The values are those of tensord.v1.DType.
enum class DType : uint8_t { kBool = 1, kU8, kI8, kU16, kI16, kI32, kI64, kF16, kBF16, kF32, kF64 };

constexpr int ElementBytes(DType dtype) {
  switch (dtype) {
    case DType::kBool:
    case DType::kU8:
    case DType::kI8:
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
  }
  return 0;
}

constexpr bool IsInteger(DType dtype) { return dtype >= DType::kU8 && dtype <= DType::kI64; }

// True for the types whose every value is an f32 value.
constexpr bool ComputesInF32(DType dtype) { return dtype >= DType::kF16 && dtype <= DType::kF32; }

constexpr const char* DTypeName(DType dtype) {
  constexpr const char* kNames[] = {"bool", "u8",  "i8",   "u16", "i16", "i32",
                                    "i64",  "f16", "bf16", "f32", "f64"};
  return kNames[static_cast<int>(dtype) - 1];
}

}  // namespace tensord
