// NumPy's .npy format, versions 1 to 3. NumPy has no bf16; ml_dtypes saves it as the type V2.
#pragma once

#include "tensord/core/tensor.h"

namespace tensord::formats {

// Big-endian and Fortran-order data are converted, and u32 and u64 become i64.
absl::StatusOr<HostTensor> ParseNpy(std::string file);
absl::StatusOr<HostTensor> ReadNpy(const std::string& path);

absl::Status WriteNpy(const std::string& path, const HostTensor& tensor);

}  // namespace tensord::formats
