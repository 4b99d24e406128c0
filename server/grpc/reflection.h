#pragma once

#include "tensord/server/api/method.h"

namespace tensord::server {

// gRPC's reflection, for these services and itself. gRPC's own would give each stream a thread,
// outside the dispatcher's limits.
std::unique_ptr<Service> MakeReflectionService(std::vector<std::string> services);

}  // namespace tensord::server
