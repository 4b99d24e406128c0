#pragma once

#include <cmath>
#include <cstdint>
#include <type_traits>

namespace tensord::kernels {

// A number that is exact both as a double and, if it is whole, as an int64_t.
class Scalar {
 public:
  // NOLINTBEGIN(google-explicit-constructor)
  Scalar(int value = 0) : Scalar(int64_t{value}) {}
  Scalar(int64_t value) : real_(static_cast<double>(value)), integer_(value), whole_(true) {}
  Scalar(double value)
      : real_(value), whole_(value >= -0x1p63 && value < 0x1p63 && value == std::trunc(value)) {
    if (whole_) integer_ = static_cast<int64_t>(value);
  }
  // NOLINTEND(google-explicit-constructor)

  // Whether an int64_t holds it. If not, as<int64_t>() is 0.
  bool whole() const { return whole_; }

  template <typename C>
  C as() const {
    if constexpr (std::is_integral_v<C>) {
      return static_cast<C>(integer_);
    } else {
      return static_cast<C>(real_);
    }
  }

 private:
  double real_;
  int64_t integer_ = 0;
  bool whole_;
};

}  // namespace tensord::kernels
