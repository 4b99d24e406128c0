// Programmatic dependent launch, from sm_90 on: the next kernel's blocks become resident early and
// wait there, which hides their launch latency.
#pragma once

#include "tensord/kernels/context.h"
#include "tensord/kernels/cuda_status.h"

namespace tensord::kernels {

__device__ inline void LetNextKernelStart() {
#if __CUDA_ARCH__ >= 900
  cudaTriggerProgrammaticLaunchCompletion();
#endif
}

__device__ inline void AwaitPreviousKernel() {
#if __CUDA_ARCH__ >= 900
  cudaGridDependencySynchronize();
#endif
}

// The start of a kernel in a chain. At most the one after it is resident meanwhile.
__device__ inline void TakeTurn() {
  AwaitPreviousKernel();
  LetNextKernelStart();
}

// Launches a kernel whose threads all await the previous one before they touch what that does.
template <auto Kernel, typename... Arguments>
absl::Status LaunchEarly(Context& context, dim3 blocks, int threads,
                         const Arguments&... arguments) {
  // Code compiled for an older GPU does not wait, even when it runs on a newer one.
  static const bool waits = [] {
    cudaFuncAttributes compiled{};
    return cudaFuncGetAttributes(&compiled, Kernel) == cudaSuccess && compiled.ptxVersion >= 90;
  }();
  cudaLaunchAttribute early = {.id = cudaLaunchAttributeProgrammaticStreamSerialization};
  early.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config = {blocks, dim3(threads), 0, context.stream(), &early, waits};
  return CudaStatus(cudaLaunchKernelEx(&config, Kernel, arguments...));
}

}  // namespace tensord::kernels
