// Internal to the library.
#pragma once

#include <grpcpp/channel.h>

#include "tensord/client/options.h"
#include "tensord/core/status.h"

namespace tensord::internal {

inline constexpr std::string_view kReplicasScheme = "replicas:";

// Explains a malformed address, for which gRPC would fail every call without saying why.
absl::Status CheckAddress(const std::string& address);

// Without TLS it cannot fail.
absl::StatusOr<std::shared_ptr<grpc::Channel>> OpenChannel(const std::string& address,
                                                           const std::optional<TlsOptions>& tls);

}  // namespace tensord::internal
