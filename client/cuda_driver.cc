#include "tensord/client/cuda_driver.h"

#include <dlfcn.h>

namespace tensord::internal {

absl::StatusOr<void*> FindCudaFunction(const char* name) {
  static void* const driver = dlopen("libcuda.so.1", RTLD_NOW);
  if (void* function = driver != nullptr ? dlsym(driver, name) : nullptr) return function;
  return absl::FailedPreconditionError(
      absl::StrCat("expected NVIDIA's driver, libcuda.so.1, with ", name, ", got none"));
}

absl::Status CudaResult(const char* name, int result) {
  if (result == 0) return absl::OkStatus();
  const char* text = nullptr;
  if (const absl::StatusOr<void*> describe = FindCudaFunction("cuGetErrorString"); describe.ok()) {
    reinterpret_cast<int (*)(int, const char**)> (*describe)(result, &text);
  }
  return absl::FailedPreconditionError(
      absl::StrCat(name, ": ", text != nullptr ? text : "failed", " (", result, ")"));
}

}  // namespace tensord::internal
