#pragma once

#include <optional>

#include <grpcpp/security/server_credentials.h>

#include "tensord/core/status.h"
#include "tensord/server/rpc/tls_files.h"

namespace tensord::server {

// Reads and checks the files. Without a certificate, connections are not encrypted.
absl::StatusOr<std::shared_ptr<grpc::ServerCredentials>> ReadCredentials(const TlsFiles& files);

class Token {
 public:
  static absl::StatusOr<Token> Read(const std::string& path);

  // The time taken tells nothing of the token. `header` is the value of "authorization".
  absl::Status Check(std::optional<absl::string_view> header) const;

 private:
  std::string digest_;
};

}  // namespace tensord::server
