#pragma once

#include <nanobind/ndarray.h>

#include "tensord/engine/exec/planner.h"

namespace tensord::python {

// The device of a tensor is the number of its GPU, or this.
inline constexpr int kHost = -1;

nanobind::dlpack::dtype ToDlpack(DType dtype);

// A tensor of the calling program, which this keeps alive.
class LentTensor {
 public:
  using Array = nanobind::ndarray<nanobind::ro>;

  static absl::StatusOr<LentTensor> Of(Array array);
  // The same memory as a tensor of another type and shape, for the types that NumPy lacks.
  absl::StatusOr<LentTensor> As(DType dtype, Shape shape) const;

  const TensorSpec& spec() const { return spec_; }
  int device() const { return device_; }

  // Returns the tensor as an input of a program that runs on `device`. Kernels read it in place if
  // they can, and otherwise get a dense copy. With `as_floats`, integers and f64 are read as f32.
  // This object must outlive the program.
  absl::StatusOr<engine::ProgramInput> AsInput(int device, bool as_floats) const;

 private:
  class Copier;

  Array array_;
  TensorSpec spec_;
  Shape strides_;  // In elements.
  bool dense_ = true;
  int device_ = kHost;
};

}  // namespace tensord::python
