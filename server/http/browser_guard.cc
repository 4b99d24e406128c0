#include "tensord/server/http/browser_guard.h"

#include <arpa/inet.h>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>

namespace tensord::server {

absl::Status CheckSameOrigin(const HttpRequest& request) {
  const std::optional<std::string> site = request.Header("sec-fetch-site");
  const std::optional<std::string> origin = request.Header("origin");
  const std::string host = request.Header("host").value_or("");
  // Browsers send Sec-Fetch-Site only to loopback and over TLS. It is preferred, because it stays
  // right even if a proxy rewrites the Host header.
  const bool is_own = site ? site == "same-origin" || site == "none"
                           : !origin || absl::EqualsIgnoreCase(*origin, "http://" + host) ||
                                 absl::EqualsIgnoreCase(*origin, "https://" + host);
  if (is_own || (request.verb == "GET" && request.path == "/")) return absl::OkStatus();
  return absl::PermissionDeniedError("a page of another site cannot use this server");
}

absl::Status CheckLoopbackHost(const HttpRequest& request) {
  std::string host = absl::AsciiStrToLower(request.Header("host").value_or("localhost"));
  if (host.starts_with('[')) return absl::OkStatus();  // An IPv6 address.
  host.resize(std::min(host.find(':'), host.size()));
  if (in_addr address = {}; host == "localhost" || host.ends_with(".localhost") ||
                            inet_pton(AF_INET, host.c_str(), &address) == 1) {
    return absl::OkStatus();
  }
  return absl::PermissionDeniedError(
      absl::StrCat("Host: expected localhost or an IP address, got ", Quoted(host),
                   "; a server on loopback needs --token-file or --allow-unauthenticated to answer "
                   "under other names"));
}

}  // namespace tensord::server
