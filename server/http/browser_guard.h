// A browser sends requests on behalf of any page that it shows, even to loopback addresses. These
// checks refuse the requests of other sites' pages.
#pragma once

#include "tensord/server/http/message.h"

namespace tensord::server {

// Refuses a request from another site's page. Such a page may still link to this server's page.
absl::Status CheckSameOrigin(const HttpRequest& request);

// Guards against DNS rebinding: a site can point its own name at 127.0.0.1, and its pages then have
// this server's origin. So a server without credentials answers only to localhost and IP addresses,
// which no site can own.
absl::Status CheckLoopbackHost(const HttpRequest& request);

}  // namespace tensord::server
