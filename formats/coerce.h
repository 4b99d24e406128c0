// Converts the values read from a file to the type that the caller needs.
#pragma once

#include "tensord/core/tensor.h"

namespace tensord::formats {

// To bool, an integer type, f32 or f64. Floats round. A value that does not fit is an error.
absl::StatusOr<HostTensor> Coerce(HostTensor tensor, DType dtype);

// From u32 or u64 values, which tensord has no type for, to i64.
absl::StatusOr<std::string> WidenUnsigned(const std::string& bytes, int width);

}  // namespace tensord::formats
