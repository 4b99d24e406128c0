#pragma once

#include <cuda_runtime_api.h>

#include "tensord/kernels/device_loss.h"

namespace tensord::kernels {

inline bool IsSticky(cudaError_t error) {
  switch (error) {
    case cudaErrorECCUncorrectable:
    case cudaErrorNvlinkUncorrectable:
    case cudaErrorContained:
    case cudaErrorIllegalAddress:
    case cudaErrorLaunchTimeout:
    case cudaErrorAssert:
    case cudaErrorHardwareStackError:
    case cudaErrorIllegalInstruction:
    case cudaErrorMisalignedAddress:
    case cudaErrorInvalidAddressSpace:
    case cudaErrorInvalidPc:
    case cudaErrorLaunchFailure:
    case cudaErrorTensorMemoryLeak:
    case cudaErrorMpsClientTerminated:
    case cudaErrorExternalDevice:
      return true;
    default:
      return false;
  }
}

inline absl::Status CudaStatus(cudaError_t error) {
  if (error == cudaSuccess) return absl::OkStatus();
  if (IsSticky(error)) {
    const char* none = nullptr;
    device_loss.compare_exchange_strong(none, cudaGetErrorString(error));
    return DeviceHealth();
  }
  cudaGetLastError();  // Clear the error, or this thread's next launch would report it.
  return {error == cudaErrorMemoryAllocation ? absl::StatusCode::kResourceExhausted
                                             : absl::StatusCode::kInternal,
          absl::StrCat("CUDA: ", cudaGetErrorString(error))};
}

}  // namespace tensord::kernels
