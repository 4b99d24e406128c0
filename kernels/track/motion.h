// ByteTrack's Kalman filter: a box's centre, aspect and height, each at a constant velocity.
#pragma once

#include <array>

#include "tensord/kernels/boxes/box.h"

namespace tensord::kernels {

// Nothing couples the four values, so the usual filter of eight dimensions is four filters of two.
// All but the aspect have the same noise, and therefore share one covariance.
struct Motion {
  // Of a value and its velocity.
  struct Covariance {
    void Predict(double value_noise, double velocity_noise) {
      value += 2 * both + velocity + value_noise * value_noise;
      both += velocity;
      velocity += velocity_noise * velocity_noise;
    }

    // Returns the gains of the value and the velocity.
    std::array<double, 2> Correct(double noise) {
      const double spread = value + noise * noise;
      const std::array gains = {value / spread, both / spread};
      velocity -= gains[1] * both;
      both -= gains[0] * both;
      value -= gains[0] * value;
      return gains;
    }

    double value;
    double both;
    double velocity;
  };

  enum Index { kCentreX, kCentreY, kAspect, kHeight };

  // Standard deviations. The first two are fractions of the height.
  static constexpr double kPlaceNoise = 1.0 / 20;
  static constexpr double kSpeedNoise = 1.0 / 160;
  static constexpr double kAspectNoise = 1e-2;
  static constexpr double kAspectSpeedNoise = 1e-5;
  static constexpr double kMeasuredAspectNoise = 1e-1;

  // Here and below, a box must have an area.
  static std::array<double, 4> Measure(const Box& box) {
    const double width = double{box.x2} - box.x1;
    const double height = double{box.y2} - box.y1;
    return {box.x1 + width / 2, box.y1 + height / 2, width / height, height};
  }

  static Motion StartingAt(const Box& box) {
    Motion motion = {.values = Measure(box)};
    const double height = motion.values[kHeight];
    motion.of_pixels.Predict(2 * kPlaceNoise * height, 10 * kSpeedNoise * height);
    motion.of_aspect.Predict(kAspectNoise, kAspectSpeedNoise);
    return motion;
  }

  void Predict() {
    of_pixels.Predict(kPlaceNoise * values[kHeight], kSpeedNoise * values[kHeight]);
    of_aspect.Predict(kAspectNoise, kAspectSpeedNoise);
    for (int i = 0; i < 4; ++i) values[i] += velocities[i];
  }

  void Correct(const Box& box) {
    const std::array<double, 4> measured = Measure(box);
    const std::array pixel_gains = of_pixels.Correct(kPlaceNoise * values[kHeight]);
    const std::array aspect_gains = of_aspect.Correct(kMeasuredAspectNoise);
    for (int i = 0; i < 4; ++i) {
      const std::array<double, 2>& gains = i == kAspect ? aspect_gains : pixel_gains;
      const double surprise = measured[i] - values[i];
      values[i] += gains[0] * surprise;
      velocities[i] += gains[1] * surprise;
    }
  }

  Box box() const {
    const auto [x, y, aspect, height] = values;
    const double width = aspect * height;
    return {static_cast<float>(x - width / 2), static_cast<float>(y - height / 2),
            static_cast<float>(x + width / 2), static_cast<float>(y + height / 2)};
  }

  std::array<double, 4> values{};
  std::array<double, 4> velocities{};
  Covariance of_pixels{};
  Covariance of_aspect{};
};

}  // namespace tensord::kernels
