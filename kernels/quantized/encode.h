// The function objects that quantise and dequantise. core/packed.h has the layouts. q4_0 and q8_0
// come out as GGUF's reference makes them. q4_k and q6_k fit each part's range, without its search.
#pragma once

#include "tensord/core/packed.h"
#include "tensord/kernels/elements/map.h"
#include "tensord/kernels/quantized/quantized.h"

namespace tensord::kernels {

struct DequantizeElement {
  using Compute = float;

  TD_PORTABLE float operator()(int64_t index) const {
    index += first;
    const float value =
        IsPacked(input.dtype) ? PackedAt(input.data, input.dtype, index)
        : input.dtype == DType::kI8
            ? static_cast<float>(reinterpret_cast<const int8_t*>(input.data)[index])
            : static_cast<float>(reinterpret_cast<const int16_t*>(input.data)[index]);
    return TakesScales(input.dtype) ? value * input.scales[input.group.Divide(index)] : value;
  }

  Quantized input;
  int64_t first;
};

// Writes one byte of i4, or one element of i8 or i16.
struct EncodeScaled {
  TD_PORTABLE void operator()(int64_t place) const {
    if (out.dtype != DType::kI4) return out.Store(place, Level(place));
    const auto nibble = [&](int64_t index) { return static_cast<int>(Level(index)) & 15; };
    static_cast<uint8_t*>(out.data)[place] = nibble(2 * place) << 4 | nibble(2 * place + 1);
  }

  TD_PORTABLE float Level(int64_t index) const {
    const float value = input[index];
    if (!IsFinite(value)) bad_value->Raise(index);
    const float level = roundf(value / scales[group.Divide(index)]);
    return IsNan(level) ? 0 : Clamp(level, -highest - 1, highest);
  }

  Floats input;
  const float* scales;
  Divisor group;
  float highest;
  DataFault* bad_value;
  Elements out;
};

// Writes one GGUF block.
struct EncodeBlock {
  TD_PORTABLE void operator()(int64_t block) const {
    const int64_t first = block * BlockElements(dtype);
    uint8_t* bytes = out + block * BlockBytes(dtype);
    for (int i = 0; i < BlockBytes(dtype); ++i) bytes[i] = 0;
    for (int i = 0; i < BlockElements(dtype); ++i) {
      if (!IsFinite(input[first + i])) return bad_value->Raise(first + i);
    }
    if (dtype == DType::kQ4_0) return Q4_0(first, bytes);
    if (dtype == DType::kQ8_0) return Q8_0(first, bytes);
    return dtype == DType::kQ4_K ? Q4_K(first, bytes) : Q6_K(first, bytes);
  }

  // The index of the first value of the largest magnitude.
  TD_PORTABLE int64_t Peak(int64_t first, int count) const {
    int64_t peak = first;
    for (int64_t index = first + 1; index < first + count; ++index) {
      if (fabsf(input[index]) > fabsf(input[peak])) peak = index;
    }
    return peak;
  }

  // Returns what the scale became as an f16.
  TD_PORTABLE float WriteScale(float scale, int64_t first, uint8_t* bytes) const {
    // Store both bytes at once: CUDA 13.0 miscompiles a store of the low byte as an f16 conversion.
    const F16 stored = Narrow<F16>(scale);
    *reinterpret_cast<F16*>(bytes) = stored;
    if (!IsFinite(Widen<float>(stored))) bad_value->Raise(Peak(first, BlockElements(dtype)));
    return Widen<float>(stored);
  }

  static TD_PORTABLE float Inverse(float scale) { return IsFinite(1 / scale) ? 1 / scale : 0; }

  static TD_PORTABLE int Nearest(float value, float step, float low, float high) {
    const float level = roundf(value * Inverse(step));
    return IsNan(level) ? 0 : static_cast<int>(Clamp(level, low, high));
  }

  TD_PORTABLE void Q4_0(int64_t first, uint8_t* bytes) const {
    const float scale = input[Peak(first, 32)] / -8;
    WriteScale(scale, first, bytes);
    for (int i = 0; i < 32; ++i) {
      const int level = Min(static_cast<int>(input[first + i] * Inverse(scale) + 8.5F), 15);
      bytes[2 + i % 16] |= level << (i / 16 * 4);
    }
  }

  TD_PORTABLE void Q8_0(int64_t first, uint8_t* bytes) const {
    const float scale = fabsf(input[Peak(first, 32)]) / 127;
    WriteScale(scale, first, bytes);
    for (int i = 0; i < 32; ++i) bytes[2 + i] = Nearest(input[first + i], scale, -127, 127);
  }

  TD_PORTABLE void Q4_K(int64_t first, uint8_t* bytes) const {
    float steps[8];
    float depths[8];  // How far below zero a part reaches.
    float largest_step = 0;
    float largest_depth = 0;
    for (int part = 0; part < 8; ++part) {
      float low = 0;
      float high = -kInfinity;
      for (int i = part * 32; i < (part + 1) * 32; ++i) {
        low = Min(low, input[first + i]);
        high = Max(high, input[first + i]);
      }
      steps[part] = (high - low) / 15;
      depths[part] = 0 - low;
      largest_step = Max(largest_step, steps[part]);
      largest_depth = Max(largest_depth, depths[part]);
    }
    const float step_scale = WriteScale(largest_step / 63, first, bytes);
    const float depth_scale = WriteScale(largest_depth / 63, first, bytes + 2);
    for (int part = 0; part < 8; ++part) {
      const int step = Nearest(steps[part], step_scale, 1, 63);
      const int depth = Nearest(depths[part], depth_scale, 0, 63);
      uint8_t* factors = bytes + 4 + part % 4;
      factors[0] |= part < 4 ? step : step >> 4 << 6;
      factors[4] |= part < 4 ? depth : depth >> 4 << 6;
      if (part >= 4) factors[8] = (step & 15) | (depth & 15) << 4;
      for (int i = 0; i < 32; ++i) {
        const float above =
            input[first + (part * 32 + i)] + depth_scale * static_cast<float>(depth);
        bytes[16 + part / 2 * 32 + i] |=
            Nearest(above, step_scale * static_cast<float>(step), 0, 15) << (part % 2 * 4);
      }
    }
  }

  TD_PORTABLE void Q6_K(int64_t first, uint8_t* bytes) const {
    const float scale = WriteScale(input[Peak(first, 256)] / 32 / 128, first, bytes + 208);
    for (int start = 0; start < 256; start += 16) {
      const int factor = Nearest(input[Peak(first + start, 16)] / -32, scale, -128, 127);
      bytes[192 + start / 16] = factor;
      const int part = start / 32;
      for (int i = start; i < start + 16; ++i) {
        const int level =
            Nearest(input[first + i], scale * static_cast<float>(factor), -32, 31) + 32;
        bytes[part / 4 * 64 + part % 2 * 32 + i % 32] |= (level & 15) << (part % 4 / 2 * 4);
        bytes[128 + part / 4 * 32 + i % 32] |= level >> 4 << (part % 4 * 2);
      }
    }
  }

  Floats input;
  DType dtype;
  DataFault* bad_value;
  uint8_t* out;
};

}  // namespace tensord::kernels
