// Internal to the library: the header by which a load balancer keeps a camera on one server.
#pragma once

#include <absl/strings/ascii.h>
#include <absl/strings/str_format.h>

#include "tensord/client/client.h"
#include "tensord/proto/cameras.h"

namespace tensord::internal {

inline std::string PercentEncoded(const std::string& text) {
  std::string encoded;
  for (const char byte : text) {
    encoded += absl::ascii_isalnum(byte) ? std::string(1, byte)
                                         : absl::StrFormat("%%%02X", static_cast<uint8_t>(byte));
  }
  return encoded;
}

// For a call on this stored tensor.
inline CallOptions RoutedByName(const std::string& name, CallOptions options) {
  if (options.camera.empty() && name.starts_with(kCameraPrefix)) {
    options.camera = name.substr(kCameraPrefix.size());
  }
  return options;
}

// For a request that may have frames to track.
template <typename Request>
CallOptions Routed(const Request& request, CallOptions options) {
  if (options.camera.empty() && !request.tracking().frames().empty()) {
    options.camera = request.tracking().frames(0).camera();
  }
  return options;
}

}  // namespace tensord::internal
