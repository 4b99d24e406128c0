#pragma once

#include "tensord/server/api/method.h"
#include "tensord/server/monitor/metrics.h"

namespace tensord::server {

// inference.GRPCInferenceService: the Open Inference Protocol, with Triton's extensions.
std::unique_ptr<Service> MakeInferenceService(Runtime& runtime, Metrics& metrics);

}  // namespace tensord::server
