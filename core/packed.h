// The layouts of the packed types. Scales are f16, at even addresses.
//
//   q4_0  scale, 16 bytes: the low halves are values 0 to 15, and the high halves the rest
//   q8_0  scale, 32 signed bytes
//   q4_k  scale, scale of the minima, 12 bytes of 6-bit factors for 8 parts of 32, 128 bytes
//   q6_k  128 bytes of low bits, 64 of high bits, signed factors for 16 parts of 16, scale
#pragma once

#include "tensord/core/element.h"

namespace tensord {

constexpr float ScaleAt(const uint8_t* bytes) { return F16ToFloat(bytes[0] | bytes[1] << 8); }

struct Q4KFactors {
  int scale;
  int minimum;
};

constexpr Q4KFactors Q4KFactorsOf(const uint8_t* block, int part) {
  const uint8_t* bits = block + 4 + part % 4;
  if (part < 4) return {bits[0] & 63, bits[4] & 63};
  return {(bits[8] & 15) | (bits[0] >> 6) << 4, bits[8] >> 4 | (bits[4] >> 6) << 4};
}

// Element `index` of a packed buffer. For i4 this is the unscaled integer.
constexpr float PackedAt(const void* data, DType dtype, int64_t index) {
  const auto* bytes = static_cast<const uint8_t*>(data);
  const auto at = static_cast<uint64_t>(index);
  if (dtype == DType::kI4) {
    return static_cast<float>(((bytes[at / 2] >> (at % 2 == 0 ? 4 : 0) & 15) ^ 8) - 8);
  }
  if (BlockElements(dtype) == 32) {
    const uint8_t* block = bytes + at / 32 * BlockBytes(dtype);
    const int i = static_cast<int>(at % 32);
    const int level = dtype == DType::kQ8_0 ? static_cast<int8_t>(block[2 + i])
                                            : (block[2 + i % 16] >> (i / 16 * 4) & 15) - 8;
    return ScaleAt(block) * static_cast<float>(level);
  }
  const uint8_t* block = bytes + at / 256 * BlockBytes(dtype);
  const int part = static_cast<int>(at % 256 / 32);
  const int i = static_cast<int>(at % 32);
  if (dtype == DType::kQ4_K) {
    const Q4KFactors factors = Q4KFactorsOf(block, part);
    const int level = block[16 + part / 2 * 32 + i] >> (part % 2 * 4) & 15;
    return ScaleAt(block) * static_cast<float>(factors.scale) * static_cast<float>(level) -
           ScaleAt(block + 2) * static_cast<float>(factors.minimum);
  }
  const int low = block[part / 4 * 64 + part % 2 * 32 + i] >> (part % 4 / 2 * 4) & 15;
  const int high = block[128 + part / 4 * 32 + i] >> (part % 4 * 2) & 3;
  const auto factor = static_cast<int8_t>(block[192 + part * 2 + i / 16]);
  return ScaleAt(block + 208) * static_cast<float>(factor) *
         static_cast<float>((low | high << 4) - 32);
}

}  // namespace tensord
