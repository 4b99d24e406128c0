#pragma once

#include <span>

#include "tensord/core/tensor.h"
#include "tensord/engine/device/interrupt.h"
#include "tensord/engine/models/session_stream.h"

namespace tensord::engine {

// What a runtime makes of a model for one batch size. The tensors that it is given are in the
// device's memory, and nothing queued may be using them. Thread-safe.
class Session {
 public:
  using Views = std::span<const TensorView>;

  virtual ~Session() = default;

  // How many runs can go at once, each on its own copy of the model.
  virtual int instances() const { return 1; }
  // Runs each instance in turn on zeros, and returns the types and shapes of the outputs.
  virtual absl::StatusOr<std::vector<TensorSpec>> WarmUp(std::span<const TensorSpec> inputs) = 0;
  // The outputs are complete when it returns.
  virtual absl::Status Run(const Interrupt& interrupt, Views inputs, Views outputs) = 0;

  // All its work goes here.
  virtual const SessionStream& stream() const = 0;
  // Queues a run on that stream, which is capturing a CUDA graph. If the graph is kept, the session
  // is not run again, and the memory that this run used must last as long as the session.
  virtual absl::Status Capture(Views inputs, Views outputs) = 0;

  // What it holds of the device's budget.
  virtual int64_t memory_bytes() const = 0;
  // The nodes that run on the CPU although another device was requested.
  virtual std::vector<std::string> NodesOnCpu() const { return {}; }
};

// The same tensor, with another length of its first axis.
inline TensorSpec WithBatch(const TensorSpec& spec, int64_t batch) {
  Shape shape = spec.shape();
  shape[0] = batch;
  return *TensorSpec::Make(spec.dtype(), std::move(shape));
}

}  // namespace tensord::engine
