#pragma once

#include "tensord/server/api/caller.h"
#include "tensord/server/api/inference/models.h"
#include "tensord/server/api/inference/tensors.h"
#include "tensord/server/monitor/metrics.h"

namespace tensord::server {

// Whether a parameter is one that clients add for Triton's own use.
bool IsReserved(const std::string& name);
absl::Status CheckSizes(const inference::ModelInferRequest& request);
// 0 for none.
absl::StatusOr<std::chrono::nanoseconds> TimeoutOf(const Parameters& parameters);

// Runs a request as a program, and adds its outputs to `response`. The outputs are moved out of the
// returned outcome, so use only its times.
absl::StatusOr<engine::Outcome> Infer(Runtime& runtime, Metrics& metrics, const Model& model,
                                      const Caller& caller,
                                      const inference::ModelInferRequest& request,
                                      inference::ModelInferResponse& response);

}  // namespace tensord::server
