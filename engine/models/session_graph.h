#pragma once

#include <chrono>

#include "tensord/engine/device/device.h"
#include "tensord/engine/models/session.h"

namespace tensord::engine {

// A session's run as a CUDA graph, which any thread can start. Thread-safe.
class SessionGraph {
 public:
  // The session must be warm, and must outlive the result. It fails with ABORTED if the run is not
  // one that a graph can repeat, and the session can then still be used.
  static absl::StatusOr<std::unique_ptr<SessionGraph>> Record(Device& device, Session& session,
                                                              std::span<const TensorSpec> inputs,
                                                              std::span<const TensorSpec> outputs);

  virtual ~SessionGraph() = default;

  // Starts a run, which the context's later work waits for. No queued work may be using the
  // tensors. They may have a shorter batch than the session.
  virtual absl::Status Queue(kernels::Context& context, Session::Views inputs,
                             Session::Views outputs) = 0;

  virtual std::chrono::nanoseconds run_time() const = 0;
  // What it holds of the device's budget, beside the session.
  virtual int64_t memory_bytes() const = 0;
};

}  // namespace tensord::engine
