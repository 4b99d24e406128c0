// Checks that the shape rules share. A message names the argument, what was expected and what came.
#pragma once

#include <optional>

#include "tensord/core/tensor.h"
#include "tensord/kernels/portable.h"

namespace tensord::kernels {

inline absl::Status WrongShape(const char* name, const std::string& expected,
                               const TensorView& tensor) {
  return Invalid(name, ": expected the shape ", expected, ", got ", ShapeText(tensor.spec.shape()));
}

inline absl::Status CheckShape(const char* name, const TensorView& tensor, const Shape& expected) {
  if (tensor.spec.shape() == expected) return absl::OkStatus();
  return WrongShape(name, ShapeText(expected), tensor);
}

inline absl::Status CheckFloats(const char* name, const TensorView& tensor) {
  if (ComputesInF32(tensor.spec.dtype())) return absl::OkStatus();
  return Invalid(name, ": expected the type f32, f16 or bf16, got ",
                 DTypeName(tensor.spec.dtype()));
}

inline absl::Status CheckIntegers(const char* name, const TensorView& tensor) {
  if (IsInteger(tensor.spec.dtype())) return absl::OkStatus();
  return Invalid(name, ": expected an integer type, got ", DTypeName(tensor.spec.dtype()));
}

inline absl::Status CheckFinite(const char* name, float value) {
  if (IsFinite(value)) return absl::OkStatus();
  return Invalid(name, ": expected a finite number, got ", value);
}

inline absl::Status CheckPositive(const char* name, float value) {
  if (IsFinite(value) && value > 0) return absl::OkStatus();
  return Invalid(name, ": expected a finite number above 0, got ", value);
}

inline absl::Status CheckFraction(const char* name, float value) {
  if (value >= 0 && value <= 1) return absl::OkStatus();
  return Invalid(name, ": expected a number from 0 to 1, got ", value);
}

// An absent tensor gives a null buffer.
inline Floats AsFloats(const TensorView* tensor) {
  return tensor != nullptr ? Floats{tensor->data, tensor->spec.dtype()} : Floats{};
}

inline Integers AsIntegers(const TensorView* tensor) {
  return tensor != nullptr ? Integers{tensor->data, tensor->spec.dtype()} : Integers{};
}

}  // namespace tensord::kernels
