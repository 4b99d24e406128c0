#pragma once

#include <cstdint>
#include <span>
#include <string>

#include <absl/container/inlined_vector.h>

#include "tensord/core/dtype.h"
#include "tensord/core/status.h"

namespace tensord {

inline constexpr int kMaxRank = 8;

using Shape = absl::InlinedVector<int64_t, kMaxRank>;

// "[1, 84, 8400]"
std::string ShapeText(const Shape& shape);

// "1.5 MiB"
std::string BytesText(int64_t bytes);

// The type and shape of a dense row-major tensor. Its sizes never overflow.
class TensorSpec {
 public:
  // Validates the shape. Every spec but the default, an f32 scalar, is made here.
  static absl::StatusOr<TensorSpec> Make(DType dtype, Shape shape);

  TensorSpec() = default;

  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  int rank() const { return static_cast<int>(shape_.size()); }
  // A negative axis counts from the last.
  int64_t dim(int axis) const { return shape_[axis < 0 ? axis + rank() : axis]; }
  int64_t elements() const { return elements_; }
  int64_t bytes() const { return BytesOf(dtype_, elements_); }

  // "f32 [1, 84, 8400]"
  std::string ToString() const;

  bool operator==(const TensorSpec&) const = default;

 private:
  DType dtype_ = DType::kF32;
  Shape shape_;
  int64_t elements_ = 1;
};

// A tensor that someone else owns, in host or device memory.
struct TensorView {
  TensorSpec spec;
  void* data = nullptr;

  template <typename T>
  T* as() const {
    return static_cast<T*>(data);
  }
};

// A tensor that owns its host memory. `bytes.size()` is `spec.bytes()`.
struct HostTensor {
  // Checks that `bytes` is as long as the type and shape say.
  static absl::StatusOr<HostTensor> Make(DType dtype, Shape shape, std::string bytes);

  template <typename T>
  std::span<const T> values() const {
    return {reinterpret_cast<const T*>(bytes.data()), bytes.size() / sizeof(T)};
  }

  TensorSpec spec;
  std::string bytes;
};

absl::Status CheckByteCount(const TensorSpec& spec, size_t bytes);

}  // namespace tensord
