// Launches kernels through a context. From sm_90 on, the next kernel's blocks can become resident
// early and wait there, which hides their launch latency.
#pragma once

#include <algorithm>

#include "tensord/kernels/context.h"
#include "tensord/kernels/cuda/modules.h"
#include "tensord/kernels/cuda_status.h"

namespace tensord::kernels {

static __global__ void ModuleMarker() {}
[[maybe_unused]] static const void* const kModuleMarker =
    KernelOfEachModule().emplace_back(reinterpret_cast<const void*>(ModuleMarker));

// For __launch_bounds__. The compiler warns of more blocks than a multiprocessor can hold.
constexpr int BlocksThatFit(int wanted, int block_threads) {
#if __CUDA_ARCH__ < 800
  constexpr int kMostThreads = 1024;
#elif __CUDA_ARCH__ == 800 || (__CUDA_ARCH__ >= 900 && __CUDA_ARCH__ < 1100)
  constexpr int kMostThreads = 2048;
#else
  constexpr int kMostThreads = 1536;
#endif
  return std::min(wanted, kMostThreads / block_threads);
}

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

// Call at the start of a chained kernel. It waits before it lets the next kernel start, so at most
// one later kernel is resident while this one runs.
__device__ inline void TakeTurn() {
  AwaitPreviousKernel();
  LetNextKernelStart();
}

struct LaunchShape {
  dim3 blocks;
  dim3 threads;
  int64_t shared_bytes = 0;
  bool early = false;
};

template <typename... Parameters>
absl::Status Launch(Context& context, void (*kernel)(Parameters...), const LaunchShape& shape,
                    const std::type_identity_t<Parameters>&... arguments) {
  KernelLaunch launch = {reinterpret_cast<const void*>(kernel),
                         {shape.blocks.x, shape.blocks.y, shape.blocks.z},
                         {shape.threads.x, shape.threads.y, shape.threads.z},
                         static_cast<uint32_t>(shape.shared_bytes),
                         shape.early};
  launch.arguments.reserve((sizeof(Parameters) + ...));
  // Padding bytes are copied too, which at worst causes a needless graph update. GCC 12's
  // __builtin_clear_padding would erase fields that follow a large array.
  const auto append = [&](const auto& argument) {
    launch.offsets.push_back(launch.arguments.size());
    launch.arguments.append(reinterpret_cast<const char*>(&argument), sizeof(argument));
  };
  (append(arguments), ...);
  return context.Enqueue(launch);
}

// Launches a kernel that may start before the previous one ends. Every thread must call
// AwaitPreviousKernel() before it touches memory that the previous kernel uses.
template <auto Kernel, typename... Arguments>
absl::Status LaunchEarly(Context& context, dim3 blocks, dim3 threads,
                         const Arguments&... arguments) {
  // Code compiled for an older GPU does not wait, even when it runs on a newer one.
  static const bool waits = [] {
    cudaFuncAttributes compiled{};
    return cudaFuncGetAttributes(&compiled, Kernel) == cudaSuccess && compiled.ptxVersion >= 90;
  }();
  return Launch(context, Kernel, {.blocks = blocks, .threads = threads, .early = waits},
                arguments...);
}

}  // namespace tensord::kernels
