// A closed loop: each caller sends its next request when the last is answered.
#pragma once

#include <chrono>
#include <functional>

#include "tensord/client/client.h"

namespace tensord::cli {

struct LoadResult {
  int64_t requests = 0;  // With those that failed.
  int64_t errors = 0;
  absl::Status first_error;
  double requests_per_second = 0;  // These three are of those that succeeded.
  double p50_us = 0;
  double p99_us = 0;
};

// Each caller has its own thread and connection. It fails, without timing anything, if a caller's
// first request does.
absl::StatusOr<LoadResult> RunLoad(const std::string& address, int callers,
                                   std::chrono::nanoseconds duration,
                                   const std::function<absl::Status(const Client&)>& call);

}  // namespace tensord::cli
