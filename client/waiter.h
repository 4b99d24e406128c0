// Internal to the library: waiting for gRPC's operations, at first without sleeping.
#pragma once

#include <chrono>
#include <condition_variable>
#include <optional>

#include <grpcpp/completion_queue.h>

#include "tensord/core/mutex.h"

namespace tensord::internal {

// Several threads may each await an operation at once.
class Waiter {
 public:
  explicit Waiter(std::chrono::nanoseconds spin) : spin_(spin) {}

  grpc::CompletionQueue* queue() { return &queue_; }

  // Calls `start(tag)`, which begins an operation on the queue, and returns whether that succeeded.
  template <typename Start>
  bool Await(Start start) {
    Outcome outcome;
    start(&outcome);
    return AwaitOutcome(outcome);
  }

 private:
  using Outcome = std::optional<bool>;

  bool AwaitOutcome(const Outcome& wanted);
  std::pair<Outcome*, bool> Next();

  const std::chrono::nanoseconds spin_;
  grpc::CompletionQueue queue_;
  Mutex mutex_;
  std::condition_variable polled_;
  bool polling_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace tensord::internal
