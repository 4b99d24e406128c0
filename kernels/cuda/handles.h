// Owners of what the CUDA runtime makes. Each is made on the current GPU.
#pragma once

#include <memory>

#include <cuda_runtime_api.h>

#include "tensord/kernels/cuda_status.h"

namespace tensord::kernels {

template <auto kDestroy>
struct Destroyer {
  void operator()(auto* handle) const { kDestroy(handle); }
};

using CudaEvent = std::unique_ptr<CUevent_st, Destroyer<cudaEventDestroy>>;
using CudaStream = std::unique_ptr<CUstream_st, Destroyer<cudaStreamDestroy>>;
using DeviceMemory = std::unique_ptr<char, Destroyer<cudaFree>>;
using PinnedMemory = std::unique_ptr<char, Destroyer<cudaFreeHost>>;
using CudaGraph = std::unique_ptr<CUgraph_st, Destroyer<cudaGraphDestroy>>;
using CudaGraphExec = std::unique_ptr<CUgraphExec_st, Destroyer<cudaGraphExecDestroy>>;

inline absl::StatusOr<CudaStream> MakeStream(int priority = 0) {
  cudaStream_t stream = nullptr;
  TD_RETURN_IF_ERROR(
      CudaStatus(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, priority)));
  return CudaStream(stream);
}

inline absl::StatusOr<CudaEvent> MakeEvent(unsigned flags) {
  cudaEvent_t event = nullptr;
  TD_RETURN_IF_ERROR(CudaStatus(cudaEventCreateWithFlags(&event, flags)));
  return CudaEvent(event);
}

inline absl::StatusOr<DeviceMemory> AllocateOnDevice(size_t bytes) {
  void* data = nullptr;
  TD_RETURN_IF_ERROR(CudaStatus(cudaMalloc(&data, bytes)));
  return DeviceMemory(static_cast<char*>(data));
}

// Kernels can read and write it too.
inline absl::StatusOr<PinnedMemory> AllocatePinned(size_t bytes) {
  void* data = nullptr;
  TD_RETURN_IF_ERROR(CudaStatus(cudaHostAlloc(&data, bytes, cudaHostAllocMapped)));
  return PinnedMemory(static_cast<char*>(data));
}

inline absl::StatusOr<CudaGraphExec> Instantiate(const CudaGraph& graph) {
  cudaGraphExec_t executable = nullptr;
  TD_RETURN_IF_ERROR(CudaStatus(cudaGraphInstantiate(&executable, graph.get())));
  return CudaGraphExec(executable);
}

}  // namespace tensord::kernels
