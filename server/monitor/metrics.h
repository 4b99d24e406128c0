#pragma once

#include "tensord/server/state/runtime.h"

namespace tensord::server {

// What Prometheus scrapes. Labels are methods, status codes and models, never a caller's text.
// Thread-safe.
class Metrics {
 public:
  using Recorder = std::function<void(absl::StatusCode code, std::chrono::nanoseconds time)>;

  explicit Metrics(Runtime& runtime);
  ~Metrics();

  // Returns the function that records one method's requests. It must not outlive this object.
  Recorder RecorderFor(const std::string& method);
  void RecordRun(const engine::Outcome& outcome);
  void RecordPhoto(const std::string& model, const absl::StatusOr<engine::Outcome>& outcome);
  void RecordFrame(const v1::TrackedFrame& frame);

  // Serves /metrics over HTTP, and returns the port. Port 0 picks a free one.
  absl::StatusOr<int> Expose(const std::string& host, int port);

 private:
  struct State;
  const std::unique_ptr<State> state_;
};

}  // namespace tensord::server
