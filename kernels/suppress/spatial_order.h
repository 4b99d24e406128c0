// An order of boxes in which those able to overlap lie close together. Both back ends pack their
// search trees in this order. It affects only speed, never a result.
#pragma once

#include "tensord/kernels/boxes/box.h"

namespace tensord::kernels {

// Positions are measured in quantiles of this many sampled centres, so that far outliers and empty
// regions cost no resolution.
inline constexpr int kAxisSamples = 1024;

inline constexpr int kAxisBits = 12;
inline constexpr int kSizeBits = 5;
inline constexpr int kAspectBits = 3;
inline constexpr int kPlaceBits = kSizeBits + kAspectBits + 2 * kAxisBits;

TD_PORTABLE float Middle(float low, float high) { return low * 0.5F + high * 0.5F; }

// Which of `count` boxes is the sample with this number.
TD_PORTABLE int64_t SampledBox(int sample, int64_t count) { return sample * count / kAxisSamples; }

namespace spatial_internal {

// The power of 2 at or below `length`, as an exponent from -16 to 47.
TD_PORTABLE int Exponent(float length) {
  return Clamp(static_cast<int>(std::bit_cast<uint32_t>(length) >> 23 & 0xFF) - 127, -16, 47);
}

TD_PORTABLE float PowerOfTwo(int exponent) {
  return std::bit_cast<float>(static_cast<uint32_t>(exponent + 127) << 23);
}

// The share of the boxes' centres that a length covers along an axis, roughly.
TD_PORTABLE float ShareCovered(float length, const float* samples) {
  const float middle_half = samples[kAxisSamples * 3 / 4] - samples[kAxisSamples / 4];
  return length < middle_half ? length / middle_half : 1.0F;
}

// A class from 0 to 6. It is 3 if the sides are within a factor of 8, and moves by one for each
// further factor of 4.
TD_PORTABLE int AspectClass(float width, float height) {
  // The bits of a positive float are close to its logarithm, in units of 2^-23.
  const int32_t log_ratio =
      std::bit_cast<int32_t>(fabsf(width)) - std::bit_cast<int32_t>(fabsf(height));
  const int steps = Clamp(((Max(log_ratio, -log_ratio) >> 23) - 1) / 2, 0, 3);
  return log_ratio < 0 ? 3 - steps : 3 + steps;
}

// Snapping to a grid of about the box's size gives a pile of near-equal boxes few distinct places.
TD_PORTABLE uint32_t Quantile(float low, float high, float cell, const float* samples) {
  const float position = floorf(Middle(low, high) / cell) * cell;
  int below = 0;
  for (int step = kAxisSamples / 2; step > 0; step /= 2) {
    below += samples[below + step] <= position ? step : 0;
  }
  constexpr int kSteps = (1 << kAxisBits) / kAxisSamples;
  const float gap = samples[Min(below + 1, kAxisSamples - 1)] - samples[below];
  const float part = gap > 0 ? (position - samples[below]) / gap * kSteps : 0.0F;
  return below * kSteps + (part > 0 ? static_cast<int>(Min(part, kSteps - 1.0F)) : 0);
}

TD_PORTABLE uint32_t HilbertIndex(uint32_t x, uint32_t y) {
  uint32_t index = 0;
  for (int bit = kAxisBits - 1; bit >= 0; --bit) {
    const uint32_t right = x >> bit & 1;
    const uint32_t up = y >> bit & 1;
    index = index << 2 | ((3 * right) ^ up);
    const uint32_t lower = up - 1;  // All ones in the two quadrants that are turned.
    const uint32_t change = ((x ^ y) ^ (0 - right)) & lower;
    x ^= change;
    y ^= change;
  }
  return index;
}

}  // namespace spatial_internal

// kPlaceBits: the classes of size and aspect, then the position along a Hilbert curve. The samples
// are sorted, and come from `count` boxes.
//
// A search enters each class of a similar shape, so classes are usually wide: a factor of 4 in
// size. But boxes that each cover very many centres differ more in shape than in position. They
// get a class for each factor of 2 in width and in height, and give up two bits of position.
TD_PORTABLE uint32_t Place(const Box& box, const float* x_samples, const float* y_samples,
                           int64_t count) {
  namespace internal = spatial_internal;
  constexpr float kCrowd = 10000;
  const float width = box.x2 - box.x1;
  const float height = box.y2 - box.y1;
  const int x_exponent = internal::Exponent(width);
  const int y_exponent = internal::Exponent(height);
  const int longer = Max(x_exponent, y_exponent);
  const float side = internal::PowerOfTwo(longer & ~1);
  const bool crowded = static_cast<float>(count) * internal::ShareCovered(side, x_samples) *
                           internal::ShareCovered(side, y_samples) >
                       kCrowd;
  const int class_mask = crowded ? ~0 : ~1;
  const uint32_t position = internal::HilbertIndex(
      internal::Quantile(box.x1, box.x2, internal::PowerOfTwo(x_exponent & class_mask), x_samples),
      internal::Quantile(box.y1, box.y2, internal::PowerOfTwo(y_exponent & class_mask), y_samples));
  if (crowded) {
    const auto shape =
        static_cast<uint32_t>((longer + 16) << 4 | (Clamp(x_exponent - y_exponent, -7, 7) + 7));
    return shape << (2 * kAxisBits - 2) | position >> 2;
  }
  const auto shape = static_cast<uint32_t>((longer + 16) / 2 << kAspectBits |
                                           internal::AspectClass(width, height));
  return shape << (2 * kAxisBits) | position;
}

// Multiplying class ids by this spreads them evenly over the high bits, whatever their pattern. It
// is odd, so different ids stay different.
inline constexpr uint32_t kSpreadingFactor = 0x9E3779B1;

// A tree skips a node only if its bound on the overlap falls short by more than rounding could.
inline constexpr float kBoundSlack = 0.999F;

}  // namespace tensord::kernels
