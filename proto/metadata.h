// The gRPC metadata of the protocol.
#pragma once

#include <algorithm>

#include <absl/strings/ascii.h>

#include "tensord/core/status.h"

namespace tensord {

// "Bearer TOKEN"
inline constexpr const char* kAuthorizationKey = "authorization";
// With any value: the call may go to any replica, and be repeated, so it must change nothing.
inline constexpr const char* kStatelessKey = "tensord-stateless";
// A camera's name, percent-encoded, for a load balancer to route by. The server ignores it.
inline constexpr const char* kCameraKey = "tensord-camera";
// Anywhere in the user agent: the client can read results that come as RawRows. gRPC sends the user
// agent once for a connection, while a header of our own would cost every call a few microseconds.
inline constexpr const char* kRawRowsAgent = "tensord-raw-rows";
// In the trailer of a response.
inline constexpr const char* kBootIdKey = "tensord-boot-id";

// Without the space around it. An error does not show it.
inline absl::StatusOr<std::string> CheckedToken(const std::string& text) {
  constexpr size_t kLongest = 4096;
  std::string token(absl::StripAsciiWhitespace(text));
  if (token.empty() || token.size() > kLongest ||
      !std::ranges::all_of(token, absl::ascii_isgraph)) {
    return Invalid("expected a token of 1 to ", kLongest, " ASCII characters without spaces");
  }
  return token;
}

}  // namespace tensord
