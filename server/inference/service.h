#pragma once

#include "tensord/server/rpc/raw_service.h"
#include "tensord/server/runtime/runtime.h"

namespace tensord::server {

// inference.GRPCInferenceService: the Open Inference Protocol, with Triton's extensions.
std::unique_ptr<RawService> MakeInferenceService(Runtime& runtime, std::atomic<int>& streams);

}  // namespace tensord::server
