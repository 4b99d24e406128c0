#pragma once

#include <grpcpp/security/server_credentials.h>

#include "tensord/core/status.h"
#include "tensord/server/net/tls_files.h"

namespace tensord::server {

// Reads and checks the files. Without a certificate, connections are not encrypted.
absl::StatusOr<std::shared_ptr<grpc::ServerCredentials>> ReadCredentials(const TlsFiles& files);

}  // namespace tensord::server
