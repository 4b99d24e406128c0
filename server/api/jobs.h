// The requests that compute, whichever RPC brought them.
#pragma once

#include "tensord/server/api/caller.h"
#include "tensord/server/monitor/metrics.h"

namespace tensord::server {

// The regions, models and other things that a caller's programs can refer to.
engine::RequestContext ContextOf(Runtime& runtime, const Caller& caller);

// Thread-safe.
class JobRunner {
 public:
  JobRunner(Runtime& runtime, Metrics& metrics) : runtime_(runtime), metrics_(metrics) {}

  // For each kind of request that a Job can hold.
  template <typename Request, typename Response>
  absl::Status Run(const Caller& caller, const Request& request, Response& response);
  absl::Status Run(const Caller& caller, const v1::DetectPhotosRequest& request,
                   v1::DetectPhotosResponse& response);

  void RunJob(const Caller& caller, const v1::Job& job, v1::JobResult& result);
  absl::Status RunBatch(const Caller& caller, const v1::BatchRequest& request,
                        v1::BatchResponse& response);

 private:
  struct Planned;

  template <typename Request>
  absl::Status Plan(const Caller& caller, const Request& request, Planned& planned) const;

  Runtime& runtime_;
  Metrics& metrics_;
};

}  // namespace tensord::server
