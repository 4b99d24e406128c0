// Upright boxes: their formats and how much two of them overlap.
#pragma once

#include "tensord/kernels/portable.h"

namespace tensord::kernels {

struct alignas(16) Box {
  float x1, y1, x2, y2;
};

enum class BoxFormat {
  kXyxy,
  kXywh,
  kCxcywh,
  kYxyx,
  kCxcywha,  // A rotated box: five values, the last an angle in radians.
};

constexpr int BoxValues(BoxFormat format) { return format == BoxFormat::kCxcywha ? 5 : 4; }

// Four values in any upright format.
struct Quad {
  float a, b, c, d;
};

TD_PORTABLE Quad QuadAt(const Floats& values, int64_t first, int64_t stride = 1) {
#ifdef __CUDA_ARCH__
  const float* at = static_cast<const float*>(values.data) + first;
  if (stride == 1 && values.dtype == DType::kF32 && reinterpret_cast<uintptr_t>(at) % 16 == 0) {
    const float4 four = *reinterpret_cast<const float4*>(at);
    return {four.x, four.y, four.z, four.w};
  }
#endif
  return {values[first], values[first + stride], values[first + 2 * stride],
          values[first + 3 * stride]};
}

TD_PORTABLE Box ToCorners(const Quad& q, BoxFormat format) {
  switch (format) {
    case BoxFormat::kXywh:
      return {q.a, q.b, q.a + q.c, q.b + q.d};
    case BoxFormat::kCxcywh:
      return {q.a - q.c * 0.5F, q.b - q.d * 0.5F, q.a + q.c * 0.5F, q.b + q.d * 0.5F};
    case BoxFormat::kYxyx:
      return {q.b, q.a, q.d, q.c};
    default:
      return {q.a, q.b, q.c, q.d};
  }
}

TD_PORTABLE Quad FromCorners(const Box& box, BoxFormat format) {
  switch (format) {
    case BoxFormat::kXywh:
      return {box.x1, box.y1, box.x2 - box.x1, box.y2 - box.y1};
    case BoxFormat::kCxcywh:
      return {(box.x1 + box.x2) * 0.5F, (box.y1 + box.y2) * 0.5F, box.x2 - box.x1, box.y2 - box.y1};
    case BoxFormat::kYxyx:
      return {box.y1, box.x1, box.y2, box.x2};
    default:
      return {box.x1, box.y1, box.x2, box.y2};
  }
}

TD_PORTABLE bool IsFinite(const Box& box) {
  // Zero times an infinity or a NaN is a NaN. This form has no branch.
  return (box.x1 * 0 + box.y1 * 0) + (box.x2 * 0 + box.y2 * 0) == 0;
}

// Puts flipped corners in order. A NaN stays where it is.
TD_PORTABLE Box Ordered(const Box& box) {
  return {Min(box.x1, box.x2), Min(box.y1, box.y2), Max(box.x2, box.x1), Max(box.y2, box.y1)};
}

TD_PORTABLE Box Enclosing(const Box& a, const Box& b) {
  return {Min(a.x1, b.x1), Min(a.y1, b.y1), Max(a.x2, b.x2), Max(a.y2, b.y2)};
}

// `pixel` is 1 where both corners are pixels inside the box, and otherwise 0.
TD_PORTABLE float Area(const Box& box, float pixel) {
  return (box.x2 - box.x1 + pixel) * (box.y2 - box.y1 + pixel);
}

TD_PORTABLE float Intersection(const Box& a, const Box& b, float pixel) {
  const float width = Min(a.x2, b.x2) - Max(a.x1, b.x1) + pixel;
  const float height = Min(a.y2, b.y2) - Max(a.y1, b.y1) + pixel;
  return width > 0 && height > 0 ? width * height : 0.0F;
}

// Intersection over the union, or over the smaller area. It is 0 where that would be undefined:
// for boxes without area, and for areas beyond the range of f32.
TD_PORTABLE float OverlapRatio(float intersection, float area_a, float area_b, bool over_smaller) {
  const float whole = over_smaller ? Min(area_a, area_b) : area_a + area_b - intersection;
  return whole > 0 && whole < kInfinity ? intersection / whole : 0.0F;
}

}  // namespace tensord::kernels
