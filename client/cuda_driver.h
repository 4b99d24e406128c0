// Internal to the project. The driver is loaded at its first use, so building needs no CUDA.
#pragma once

#include "tensord/core/status.h"

namespace tensord::internal {

absl::StatusOr<void*> FindCudaFunction(const char* name);
absl::Status CudaResult(const char* name, int result);

// The arguments must have exactly the types that the function takes.
template <typename... Arguments>
absl::Status CallCuda(const char* name, Arguments... arguments) {
  TD_ASSIGN_OR_RETURN(void* function, FindCudaFunction(name));
  return CudaResult(name, reinterpret_cast<int (*)(Arguments...)>(function)(arguments...));
}

}  // namespace tensord::internal
