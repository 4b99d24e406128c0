// Rotated boxes and the exact area that two of them share.
#pragma once

#include "tensord/kernels/boxes/box.h"

namespace tensord::kernels {

// The angle, in radians, turns the width's direction from +x toward +y.
struct RotatedBox {
  float cx, cy, width, height, angle;
  float cos, sin;
};

TD_PORTABLE RotatedBox MakeRotated(const Quad& cxcywh, float angle) {
  // Computed in f64, where the back ends' libraries differ by far less than f32 precision.
  const double wide = angle;
  return {cxcywh.a,
          cxcywh.b,
          fabsf(cxcywh.c),
          fabsf(cxcywh.d),
          angle,
          static_cast<float>(cos(wide)),
          static_cast<float>(sin(wide))};
}

TD_PORTABLE float Area(const RotatedBox& box) { return box.width * box.height; }

// Not finite if any of the box's values is not.
TD_PORTABLE Box Enclosing(const RotatedBox& box) {
  const float width = fabsf(box.cos) * box.width + fabsf(box.sin) * box.height;
  const float height = fabsf(box.sin) * box.width + fabsf(box.cos) * box.height;
  return ToCorners({box.cx, box.cy, width, height}, BoxFormat::kCxcywh);
}

// An upright box that holds all of `box` whatever the rounding, for ruling pairs out.
TD_PORTABLE Box SafelyEnclosing(const RotatedBox& box) {
  const Box tight = Enclosing(box);
  const float size = (box.width + box.height) * 1e-5F;
  const float x = fabsf(box.cx) * 0x1p-22F + size;
  const float y = fabsf(box.cy) * 0x1p-22F + size;
  return {tight.x1 - x, tight.y1 - y, tight.x2 + x, tight.y2 + y};
}

// For probIoU, a box stands for the Gaussian with the variances of a uniform distribution over it.
// Returns an upright box that spans `deviations` standard deviations each way, allowing for
// rounding.
TD_PORTABLE Box AroundGaussian(const RotatedBox& box, float deviations) {
  const float across = box.width * box.width / 12;
  const float down = box.height * box.height / 12;
  const float x = deviations * sqrtf(across * box.cos * box.cos + down * box.sin * box.sin) +
                  fabsf(box.cx) * 0x1p-22F;
  const float y = deviations * sqrtf(across * box.sin * box.sin + down * box.cos * box.cos) +
                  fabsf(box.cy) * 0x1p-22F;
  return {box.cx - x, box.cy - y, box.cx + x, box.cy + y};
}

// 1 less the Hellinger distance of two such Gaussians. It is 0 if either box has no area.
TD_PORTABLE float ProbIou(const RotatedBox& a, const RotatedBox& b) {
  // In units of the largest side, so that no product leaves the range of f32.
  const float unit = Max(Max(a.width, a.height), Max(b.width, b.height));
  const auto square = [](float value) { return value * value; };
  const float wa = square(a.width / unit), ha = square(a.height / unit);
  const float wb = square(b.width / unit), hb = square(b.height / unit);
  const float dx = (a.cx - b.cx) / unit, dy = (a.cy - b.cy) / unit;
  // The determinant of the sum of the covariances, as terms that cannot cancel.
  const float determinant = wa * ha + wb * hb +
                            (wa * hb + wb * ha) * square(a.cos * b.cos + a.sin * b.sin) +
                            (wa * wb + ha * hb) * square(a.sin * b.cos - a.cos * b.sin);
  const float spread = ha * square(dx * a.cos + dy * a.sin) + wa * square(dy * a.cos - dx * a.sin) +
                       hb * square(dx * b.cos + dy * b.sin) + wb * square(dy * b.cos - dx * b.sin);
  const float shapes = 4 * sqrtf(wa * ha) * sqrtf(wb * hb) / determinant;
  const float coefficient = sqrtf(shapes) * Exp(-3 * spread / determinant);
  return coefficient > 0 ? 1 - sqrtf(Max(1 - coefficient, 0.0F)) : 0.0F;
}

namespace rotated_internal {

// The mean of Clamp(x, -limit, limit) as x runs evenly between two values.
TD_PORTABLE float MeanClamped(float from, float to, float limit) {
  const float low = Min(from, to);
  const float high = Max(from, to);
  const float inner_low = Clamp(low, -limit, limit);
  const float inner_high = Clamp(high, -limit, limit);
  if (inner_low == inner_high) return inner_low;
  const float below = Max(-limit - low, 0.0F);
  const float above = Max(high - limit, 0.0F);
  const float inner = inner_high - inner_low;
  return (inner * (inner_low + inner_high) * 0.5F + (above - below) * limit) /
         (below + inner + above);
}

// One edge's part of the integral of Clamp(x) dy over the strip |y| < half_height.
TD_PORTABLE float EdgeIntegral(float x0, float y0, float x1, float y1, float half_width,
                               float half_height) {
  const float from = Clamp(y0, -half_height, half_height);
  const float to = Clamp(y1, -half_height, half_height);
  if (from == to) return 0;
  const float run = x1 - x0;
  const float rise = y1 - y0;
  return (to - from) *
         MeanClamped(x0 + run * ((from - y0) / rise), x0 + run * ((to - y0) / rise), half_width);
}

}  // namespace rotated_internal

// In the frame of the smaller box, Green's theorem turns the shared area into a sum over the other
// box's four edges. No polygon is built, so shared edges and corners need no special case, and
// only the distance between the centres matters, not that from the origin.
TD_PORTABLE float Intersection(const RotatedBox& a, const RotatedBox& b) {
  const bool a_is_frame = Area(a) <= Area(b);
  const RotatedBox frame = a_is_frame ? a : b;
  const RotatedBox other = a_is_frame ? b : a;
  const float dx = other.cx - frame.cx;
  const float dy = other.cy - frame.cy;
  const float x = dx * frame.cos + dy * frame.sin;
  const float y = dy * frame.cos - dx * frame.sin;
  const float cos = other.cos * frame.cos + other.sin * frame.sin;
  const float sin = other.sin * frame.cos - other.cos * frame.sin;
  const float ux = cos * other.width * 0.5F;
  const float uy = sin * other.width * 0.5F;
  const float vx = -sin * other.height * 0.5F;
  const float vy = cos * other.height * 0.5F;
  const float half_width = frame.width * 0.5F;
  const float half_height = frame.height * 0.5F;

  // Boxes that an axis separates share exactly nothing, rather than a rounding error.
  if (fabsf(x) >= half_width + fabsf(ux) + fabsf(vx) ||
      fabsf(y) >= half_height + fabsf(uy) + fabsf(vy) ||
      fabsf(x * cos + y * sin) >=
          other.width * 0.5F + fabsf(cos) * half_width + fabsf(sin) * half_height ||
      fabsf(y * cos - x * sin) >=
          other.height * 0.5F + fabsf(sin) * half_width + fabsf(cos) * half_height) {
    return 0;
  }
  const float xs[] = {x + ux - vx, x + ux + vx, x - ux + vx, x - ux - vx};
  const float ys[] = {y + uy - vy, y + uy + vy, y - uy + vy, y - uy - vy};
  float area = 0;
  for (int i = 0; i < 4; ++i) {
    area += rotated_internal::EdgeIntegral(xs[i], ys[i], xs[(i + 1) % 4], ys[(i + 1) % 4],
                                           half_width, half_height);
  }
  // Bound the area by the enclosing boxes' intersection, so that rounding cannot make it larger
  // than a search by enclosing boxes assumes.
  const float most = Min(Area(frame), Intersection(SafelyEnclosing(a), SafelyEnclosing(b), 0));
  return area > 0 ? Min(area, most) : 0.0F;
}

}  // namespace tensord::kernels
