#pragma once

#include <cuda_runtime_api.h>

#include "tensord/core/status.h"

namespace tensord::kernels {

inline absl::Status CudaStatus(cudaError_t error) {
  if (error == cudaSuccess) return absl::OkStatus();
  cudaGetLastError();  // A recoverable error must not be charged to this thread's next launch.
  return {error == cudaErrorMemoryAllocation ? absl::StatusCode::kResourceExhausted
                                             : absl::StatusCode::kInternal,
          absl::StrCat("CUDA: ", cudaGetErrorString(error))};
}

// The outcome of the launches that this thread has made since it last asked.
inline absl::Status LaunchStatus() { return CudaStatus(cudaGetLastError()); }

}  // namespace tensord::kernels
