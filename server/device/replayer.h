// Replays work that keeps coming as a CUDA graph, where that measures faster than launching it.
#pragma once

#include <map>

#include <absl/functional/function_ref.h>

#include "tensord/core/status.h"
#include "tensord/server/device/cuda_handles.h"

namespace tensord::server {

// It belongs to one stream, which is waited for between two calls with the same key.
class Replayer {
 public:
  // `launch` queues the work on the stream. `capture` makes a graph of it instead, or fails.
  // Returns whether a graph ran.
  absl::StatusOr<bool> Repeat(cudaStream_t stream, const std::string& key,
                              absl::FunctionRef<absl::Status()> launch,
                              absl::FunctionRef<absl::StatusOr<CudaGraph>()> capture);

 private:
  // The work is timed a few times each way, on the device's clock, so that nothing waits for it.
  struct Entry {
    void CollectTime();
    void Decide();

    uint64_t last_use = 0;
    int runs = 0;
    bool decided = false;
    CudaGraphExec graph;
    CudaEvent start;
    CudaEvent stop;
    float* pending = nullptr;  // Where the time between the events belongs.
    float launched_ms = 1e30F;
    float replayed_ms = 1e30F;
  };

  Entry& Find(const std::string& key);

  std::map<std::string, Entry> entries_;
  uint64_t uses_ = 0;
};

}  // namespace tensord::server
