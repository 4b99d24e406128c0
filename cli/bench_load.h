// Sends requests from many threads, and times them.
#pragma once

#include <chrono>
#include <functional>
#include <map>

#include "tensord/client/client.h"

namespace tensord::cli {

struct Answer {
  absl::Status status;
  std::chrono::steady_clock::time_point received;  // Before it was checked.
  v1::Timings timings;
};

// Sends one request and waits. It has a connection of its own.
using Caller = std::function<Answer()>;

struct LoadPlan {
  int callers = 1;
  std::chrono::nanoseconds duration{};
  // Requests are due at this steady rate, and a latency counts from then even if no caller is free.
  // Without it, each caller sends its next request when the last is answered.
  std::optional<double> per_second;
  // With a rate: each caller is a camera, and sends an equal share of the requests at its own
  // times.
  bool cameras = false;
};

struct LoadResult {
  int64_t requests = 0;  // With those that failed.
  int64_t unsent = 0;    // They fell due, and no caller was free before the end.
  std::map<absl::StatusCode, int64_t> errors;
  absl::Status first_error;
  double error_p50_us = 0;

  // The rest are of those that succeeded.
  double requests_per_second = 0;
  double p50_us = 0;
  double p99_us = 0;
  double p999_us = 0;
  double queue_us = 0;  // These are means of what the server reported.
  double copy_us = 0;
  double compute_us = 0;
  double decode_us = 0;
  double resize_us = 0;
  double model_us = 0;
  double batched_requests = 0;
};

// It fails, without timing anything, if a caller's first request does.
absl::StatusOr<LoadResult> RunLoad(const LoadPlan& plan,
                                   const std::function<absl::StatusOr<Caller>()>& new_caller);

}  // namespace tensord::cli
