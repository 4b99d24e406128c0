// The requests that compute, whichever RPC brought them.
#pragma once

#include "tensord/server/runtime/batcher.h"
#include "tensord/server/runtime/registry.h"

namespace tensord::server {

// Where a request came from.
struct Caller {
  Interrupt interrupt;
  RegionRef message;  // As ParseLeavingData() returned it.
};

// An error's message, short enough for a header and valid as a string field.
std::string MessageOf(const absl::Status& status);
void SetError(const absl::Status& status, v1::JobResult& result);

// Thread-safe.
class JobRunner {
 public:
  static constexpr int kMaxJobs = 1024;
  static constexpr int64_t kMaxBatchResponseBytes = int64_t{1} << 30;

  JobRunner(Device& device, Store& store, const Registry& registry, const RegionTable& regions,
            int64_t max_batch)
      : store_(store), registry_(registry), regions_(regions), batcher_(device, store, max_batch) {}

  // For each kind of request that a Job can hold.
  template <typename Request, typename Response>
  absl::Status Run(const Caller& caller, const Request& request, Response& response);

  void RunJob(const Caller& caller, const v1::Job& job, v1::JobResult& result);
  absl::Status RunBatch(const Caller& caller, const v1::BatchRequest& request,
                        v1::BatchResponse& response);

 private:
  struct Planned;

  template <typename Request>
  absl::Status Plan(const Caller& caller, const Request& request, Planned& planned) const;

  const Store& store_;
  const Registry& registry_;
  const RegionTable& regions_;
  Batcher batcher_;
};

}  // namespace tensord::server
