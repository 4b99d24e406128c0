// The addresses that a server listens on.
#pragma once

#include <optional>

#include "tensord/core/status.h"

namespace tensord::server {

struct HostAndPort {
  std::string host;  // An IPv6 address has no brackets.
  int port = 0;
};

absl::StatusOr<HostAndPort> ParseHostAndPort(const std::string& address);

// None unless the address is unix:PATH.
std::optional<std::string> UnixPathOf(const std::string& address);

enum class Reach { kThisHost, kOtherHosts };

// For HOST:PORT, or unix:PATH where no other server listens.
absl::StatusOr<Reach> CheckAddress(const std::string& address);

// With the port that was bound in place of the one that was asked for, which may be 0.
std::string WithPort(const std::string& address, int port);

}  // namespace tensord::server
