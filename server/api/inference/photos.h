// A detector as a model of the Open Inference Protocol: photos in, and boxes out.
#pragma once

#include "tensord/server/api/caller.h"
#include "tensord/server/api/inference/models.h"
#include "tensord/server/monitor/metrics.h"

namespace tensord::server {

void DescribeDetector(const ServedModel& model, inference::ModelMetadataResponse& metadata);

// The protocol has one status per request, so one damaged photo fails the whole request. The
// outcome has times but no tensors.
absl::StatusOr<engine::Outcome> InferOnPhotos(Runtime& runtime, Metrics& metrics,
                                              const Model& model, const Caller& caller,
                                              const inference::ModelInferRequest& request,
                                              inference::ModelInferResponse& response);

}  // namespace tensord::server
