#pragma once

#include "tensord/server/api/method.h"
#include "tensord/server/state/runtime.h"

namespace tensord::server {

// grpc.health.v1.Health, for the server and for each of these services. gRPC's own would bring
// threads that compete with the dispatcher's for the sockets.
std::unique_ptr<Service> MakeHealthService(const Runtime& runtime,
                                           std::vector<std::string> services);

}  // namespace tensord::server
