#pragma once

#include "tensord/server/api/caller.h"
#include "tensord/server/api/inference/models.h"

namespace tensord::server {

// Runs a request as a program, and adds its outputs to `response`. Of the outcome, only the times
// are left.
absl::StatusOr<engine::Outcome> Infer(Runtime& runtime, const Model& model, const Caller& caller,
                                      const inference::ModelInferRequest& request,
                                      inference::ModelInferResponse& response);

}  // namespace tensord::server
