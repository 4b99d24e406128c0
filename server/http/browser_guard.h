// A browser sends requests for any page that it shows, even to loopback. These tell those apart.
#pragma once

#include "tensord/server/http/message.h"

namespace tensord::server {

// Refuses what a page of another site has sent. It may still link to this server's page.
absl::Status CheckSameOrigin(const HttpRequest& request);

// A site can point its own name at 127.0.0.1, and its pages then count as this server's. So a
// server that has no credentials to ask for answers only under names that no site can own.
absl::Status CheckLoopbackHost(const HttpRequest& request);

}  // namespace tensord::server
