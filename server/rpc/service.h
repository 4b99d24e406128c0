#pragma once

#include "tensord/server/rpc/raw_service.h"
#include "tensord/server/runtime/runtime.h"

namespace tensord::server {

// tensord.v1.TensorService.
std::unique_ptr<RawService> MakeTensorService(Runtime& runtime, std::atomic<int>& streams);

}  // namespace tensord::server
