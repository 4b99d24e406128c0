// Starts consecutive kernels as one CUDA graph, which takes the host less time than one launch.
#pragma once

#include <map>
#include <mutex>

#include "tensord/kernels/context.h"
#include "tensord/server/device/cuda_handles.h"

namespace tensord::server {

absl::Status LaunchNow(cudaStream_t stream, const kernels::KernelLaunch& launch);

// It belongs to one stream, and must be flushed before anything else is queued there. Thread-safe.
class LaunchQueue {
 public:
  explicit LaunchQueue(cudaStream_t stream) : stream_(stream) {}

  absl::Status Add(const kernels::KernelLaunch& launch);
  void Flush();
  // Flushes, and returns the failure since the last call, if any. No kernel starts after one.
  absl::Status Finish();

 private:
  // The kernels of a chain, and whether each starts early.
  using Key = absl::InlinedVector<std::pair<const void*, bool>, 8>;

  // There is one for each key. Whatever else differs between two uses is updated in place.
  struct Graph {
    absl::Status Build(std::span<const kernels::KernelLaunch> chain);
    absl::Status Update(std::span<const kernels::KernelLaunch> chain);

    CudaGraph source;
    CudaGraphExec executable;
    std::vector<cudaGraphNode_t> nodes;
    std::vector<kernels::KernelLaunch> launches;
  };

  void StartPending();
  // Null if none can be had.
  cudaGraphExec_t GraphOfPending();

  CUstream_st* const stream_;
  std::mutex mutex_;
  std::vector<kernels::KernelLaunch> pending_;
  std::map<Key, Graph> graphs_;
  absl::Status failure_;
};

}  // namespace tensord::server
