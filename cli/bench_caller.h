// The callers of a benchmark, which check each answer.
#pragma once

#include "tensord/cli/bench_check.h"
#include "tensord/cli/bench_load.h"
#include "tensord/cli/command.h"

namespace tensord::cli {

// Through the job's own RPC.
absl::StatusOr<v1::JobResult> CallOnce(const Client& client, const v1::Job& job,
                                       const CallOptions& options);

struct Workload {
  std::shared_ptr<const v1::StreamRequest> request;  // Without a job, it is a ping.
  std::shared_ptr<const v1::JobResult> expected;     // If null, any answer will do.
  std::optional<ModelRounding> rounding;
  bool stream = false;
  bool cameras = false;  // Each caller tracks with a camera of its own, which ends with it.
  CallOptions options;
};

// An answer that differs from the expected one fails with DATA_LOSS.
absl::StatusOr<Caller> NewCaller(const Remote& remote, Workload workload);

}  // namespace tensord::cli
