#pragma once

#include "tensord/server/monitor/metrics.h"
#include "tensord/server/rpc/method.h"

namespace tensord::server {

// inference.GRPCInferenceService: the Open Inference Protocol, with Triton's extensions.
std::unique_ptr<Service> MakeInferenceService(Runtime& runtime, Metrics& metrics);

}  // namespace tensord::server
