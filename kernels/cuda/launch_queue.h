// Starts consecutive kernels as one CUDA graph, which takes the host less time than one launch.
#pragma once

#include <list>
#include <map>
#include <span>

#include "tensord/core/mutex.h"
#include "tensord/kernels/context.h"
#include "tensord/kernels/cuda/handles.h"

namespace tensord::kernels {

absl::Status LaunchNow(cudaStream_t stream, const KernelLaunch& launch);

// It belongs to one stream, and must be flushed before anything else is queued there. Thread-safe.
class LaunchQueue {
 public:
  explicit LaunchQueue(cudaStream_t stream) : stream_(stream) {}

  absl::Status Add(const KernelLaunch& launch);
  void Flush();
  // Only while nothing is held back.
  void SetStream(cudaStream_t stream);
  // Flushes, and returns the first failure since the last call. After a failure, no kernel starts
  // until this is called.
  absl::Status Finish();

 private:
  // The kernels of a chain, and whether each starts early.
  using Key = absl::InlinedVector<std::pair<const void*, bool>, 8>;

  // A graph of one Key's kernels, with the sizes and arguments that it was last given.
  struct Graph {
    absl::Status Build(std::span<const KernelLaunch> chain);
    absl::Status Update(std::span<const KernelLaunch> chain);

    CudaGraph source;
    CudaGraphExec executable;
    std::vector<cudaGraphNode_t> nodes;
    std::vector<KernelLaunch> launches;
  };

  void StartPending() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Null if the graph cannot be built or updated.
  cudaGraphExec_t GraphOfPending() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Mutex mutex_;
  cudaStream_t stream_ ABSL_GUARDED_BY(mutex_);
  std::vector<KernelLaunch> pending_ ABSL_GUARDED_BY(mutex_);
  // Each list has the most recently used graph first.
  std::map<Key, std::list<Graph>> graphs_ ABSL_GUARDED_BY(mutex_);
  absl::Status failure_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace tensord::kernels
