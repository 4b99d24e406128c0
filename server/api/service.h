#pragma once

#include "tensord/server/api/method.h"
#include "tensord/server/monitor/metrics.h"

namespace tensord::server {

// tensord.v1.TensorService.
std::unique_ptr<Service> MakeTensorService(Runtime& runtime, Metrics& metrics);

}  // namespace tensord::server
