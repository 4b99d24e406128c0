// Reading one element of a buffer whose type is known only at run time.
#pragma once

#include <bit>
#include <cstdint>

#include "tensord/core/dtype.h"

namespace tensord {

constexpr float F16ToFloat(uint16_t bits) {
  const uint32_t sign = (bits & 0x8000U) << 16;
  const uint32_t magnitude = bits & 0x7FFFU;
  uint32_t widened = 0;
  if (magnitude >= 0x7C00) {
    widened = (magnitude << 13) | 0x7F800000U;
  } else if (magnitude >= 0x400) {
    widened = (magnitude << 13) + ((127U - 15U) << 23);
  } else {
    widened = std::bit_cast<uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
  }
  return std::bit_cast<float>(sign | widened);
}

constexpr float BF16ToFloat(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

// `dtype` is an integer type or bool.
constexpr int64_t IntegerAt(const void* data, DType dtype, int64_t index) {
  switch (dtype) {
    case DType::kI8:
      return static_cast<const int8_t*>(data)[index];
    case DType::kU16:
      return static_cast<const uint16_t*>(data)[index];
    case DType::kI16:
      return static_cast<const int16_t*>(data)[index];
    case DType::kI32:
      return static_cast<const int32_t*>(data)[index];
    case DType::kI64:
      return static_cast<const int64_t*>(data)[index];
    default:
      return static_cast<const uint8_t*>(data)[index];
  }
}

constexpr double NumberAt(const void* data, DType dtype, int64_t index) {
  switch (dtype) {
    case DType::kF16:
      return F16ToFloat(static_cast<const uint16_t*>(data)[index]);
    case DType::kBF16:
      return BF16ToFloat(static_cast<const uint16_t*>(data)[index]);
    case DType::kF32:
      return static_cast<const float*>(data)[index];
    case DType::kF64:
      return static_cast<const double*>(data)[index];
    default:
      return static_cast<double>(IntegerAt(data, dtype, index));
  }
}

}  // namespace tensord
