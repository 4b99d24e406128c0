#pragma once

#include <cuda.h>

#include "tensord/kernels/cuda_status.h"

namespace tensord::kernels {

// The oldest driver interface that runs a build of any CUDA 13 toolkit: that of release 580.
inline constexpr int kOldestDriverApi = 13000;

// One of the driver's functions, for what the runtime does not offer.
template <typename Function>
absl::StatusOr<Function*> DriverFunction(const char* name) {
  void* function = nullptr;
  // Ask for the oldest supported version, since an older driver refuses the toolkit's version.
  TD_RETURN_IF_ERROR(CudaStatus(
      cudaGetDriverEntryPointByVersion(name, &function, kOldestDriverApi, cudaEnableDefault)));
  if (function == nullptr)
    return absl::InternalError(absl::StrCat("CUDA: the driver has no ", name));
  return reinterpret_cast<Function*>(function);
}

}  // namespace tensord::kernels
