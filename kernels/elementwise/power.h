#pragma once

#include <numbers>

#include "tensord/kernels/portable.h"

namespace tensord::kernels {

// x^y to within 2 units in the last place, for a normal, positive x and a result from 2^-32 to
// 2^32. Otherwise it clears `usual`. With no branch it is half the cost of a GPU's powf, which
// would limit the op.
TD_PORTABLE float UsualPower(float x, float y, bool& usual) {
  constexpr double kLn2 = std::numbers::ln2;
  constexpr double kSlope = 2 / kLn2;
  constexpr auto kSlopeHigh = static_cast<float>(kSlope);
  constexpr auto kSlopeLow = static_cast<float>(kSlope - kSlopeHigh);
  constexpr float kRounder = 0x1.8p23F;

  // x = 2^e m with m from 0.707 to 1.414, and log2 m = kSlope atanh s with s = (m - 1) / (m + 1).
  const auto bits = std::bit_cast<uint32_t>(x);
  const int32_t e = static_cast<int32_t>(bits - 0x3F3504F3) >> 23;
  const float f = std::bit_cast<float>(bits - (static_cast<uint32_t>(e) << 23)) - 1;
#ifdef __CUDA_ARCH__
  const float inverse = __fdividef(1, f + 2);
#else
  const float inverse = 1 / (f + 2);
#endif
  const float s = f * inverse;
  const float s_error = inverse * fmaf(-s, f, fmaf(-2, s, f));
  auto series = static_cast<float>(kSlope / 11);
  for (int odd = 9; odd > 1; odd -= 2)
    series = fmaf(series, s * s, static_cast<float>(kSlope / odd));

  // log2 x is high + low.
  const float high = fmaf(s, kSlopeHigh, static_cast<float>(e));
  float low = fmaf(s, kSlopeHigh, static_cast<float>(e) - high);
  low = fmaf(s * s * s, series, fmaf(s_error, kSlopeHigh, fmaf(s, kSlopeLow, low)));

  const float exponent = y * (high + low);
  usual &= bits - 0x00800000 < 0x7F000000 && fabsf(exponent) <= 32;
  const float rounded = exponent + kRounder;
  const float rest = fmaf(y, low, fmaf(y, high, kRounder - rounded));
  // Taylor's series of 2^rest.
  double term = kLn2 * kLn2 * kLn2 * kLn2 * kLn2 * kLn2 * kLn2 / 5040;
  auto power = static_cast<float>(term);
  for (int degree = 7; degree > 0; --degree) {
    term *= degree / kLn2;
    power = fmaf(power, rest, static_cast<float>(term));
  }
  return std::bit_cast<float>(std::bit_cast<uint32_t>(power) +
                              (std::bit_cast<uint32_t>(rounded) << 23));
}

}  // namespace tensord::kernels
