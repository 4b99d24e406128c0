#include "tensord/server/net/address.h"

#include <sys/socket.h>
#include <sys/un.h>

#include <regex>

#include "tensord/core/descriptor.h"

namespace tensord::server {
namespace {

constexpr std::string_view kUnixScheme = "unix:";

// Listening unlinks the socket, which would take the address from a server that is using it.
bool SomeoneListensAt(const std::string& path) {
  sockaddr_un address = {.sun_family = AF_UNIX};
  path.copy(address.sun_path, sizeof(address.sun_path) - 1);
  const FileDescriptor probe(socket(AF_UNIX, SOCK_STREAM, 0));
  return probe.get() >= 0 &&
         connect(probe.get(), reinterpret_cast<sockaddr*>(&address), sizeof(address)) == 0;
}

}  // namespace

absl::StatusOr<HostAndPort> ParseHostAndPort(const std::string& address) {
  std::smatch parts;
  if (address.size() > 300 ||
      !std::regex_match(address, parts, std::regex(R"((?:\[([^,]+)\]|([^,:]+)):(\d{1,5}))")) ||
      std::stoi(parts[3]) > 65535) {
    return Invalid("expected HOST:PORT, got ", Quoted(address));
  }
  return HostAndPort{parts[parts[1].matched ? 1 : 2], std::stoi(parts[3])};
}

std::optional<std::string> UnixPathOf(const std::string& address) {
  if (!address.starts_with(kUnixScheme)) return std::nullopt;
  return address.substr(kUnixScheme.size());
}

absl::StatusOr<Reach> CheckAddress(const std::string& address) {
  if (const std::optional<std::string> path = UnixPathOf(address)) {
    if (!SomeoneListensAt(*path)) return Reach::kThisHost;
    return absl::UnavailableError(absl::StrCat("another server is listening on ", Quoted(address)));
  }
  const absl::StatusOr<HostAndPort> parsed = ParseHostAndPort(address);
  if (!parsed.ok()) return Invalid("expected HOST:PORT or unix:PATH, got ", Quoted(address));
  const bool loopback =
      std::regex_match(parsed->host, std::regex(R"(localhost|::1|127(\.\d+){3})"));
  return loopback ? Reach::kThisHost : Reach::kOtherHosts;
}

std::string WithPort(const std::string& address, int port) {
  return absl::StrCat(address.substr(0, address.rfind(':') + 1), port);
}

}  // namespace tensord::server
