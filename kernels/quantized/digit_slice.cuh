#pragma once

#include "tensord/kernels/quantized/slice_dot.h"

namespace tensord::kernels {

// A FloatSlice in fixed point, for the instruction that multiplies four pairs of bytes. Each value
// is three signed digits of base 256, and is off by at most 2^-22 of the slice's largest.
template <DType kType>
struct DigitSlice {
  static constexpr int kDigits = 3;
  using Digits = uint32_t[kDigits];  // Of four values.

  struct Sum {
    // 1.5 * 2^23. An integer added to its bits is added to its value, which spares a conversion.
    static constexpr int kZero = 0x4B400000;

    __device__ void Add(uint32_t word, const Digits& x) {
#pragma unroll
      for (int d = 0; d < kDigits; ++d) sums[d] = __dp4a(int(word), int(x[d]), sums[d]);
    }
    __device__ float Total() const {
      const auto digit = [&](int d) { return __int_as_float(sums[d]) - 0x1.8p23F; };
      return fmaf(fmaf(digit(2), 256, digit(1)), 256, digit(0));
    }

    int sums[kDigits] = {kZero, kZero, kZero};
  };

  __device__ explicit DigitSlice(const Vec4<float> (&x)[kSliceVectors]) {
    const FloatSlice<kType> floats(x);
    float largest = 0x1p-100F;
#pragma unroll
    for (const Vec4<float>& vector : floats.vectors) {
#pragma unroll
      for (const float value : vector.values) largest = fmaxf(largest, fabsf(value));
    }
    // Choose a power-of-two scale that puts the largest value between 2^21 and 2^22.
    const int exponent = (__float_as_int(largest) >> 23) - 21;
    const float scale = __int_as_float((254 - exponent) << 23);
    sum = floats.sum;
    unit = __int_as_float(exponent << 23) + sum * 0;  // NaN if a value is not finite.
#pragma unroll
    for (int vector = 0; vector < kSliceVectors; ++vector) {
      // With 128 added to each digit, they are the bytes of a positive number.
      const Vec4<int> biased = MakeVec4(
          [&](int i) { return __float2int_rn(floats.vectors[vector][i] * scale) + 0x808080; });
#pragma unroll
      for (int d = 0; d < kDigits; ++d) {
        const int pair = 0x40 + 0x11 * d;
        vectors[vector][d] = __byte_perm(__byte_perm(biased[0], biased[1], pair),
                                         __byte_perm(biased[2], biased[3], pair), 0x5410) ^
                             0x80808080;
      }
    }
  }

  Digits vectors[kSliceVectors];
  float sum;
  float unit;
};

}  // namespace tensord::kernels
