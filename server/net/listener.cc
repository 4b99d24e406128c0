#include "tensord/server/net/listener.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <climits>
#include <filesystem>

#include "tensord/server/monitor/log.h"
#include "tensord/server/net/address.h"

namespace tensord::server {
namespace {

// This many descriptors are kept free of connections, for state files, shared memory and metrics.
constexpr rlim_t kSpareDescriptors = 32;
// A peer that acknowledges nothing for this long is gone.
constexpr int kUserTimeoutMs = 20'000;

void SetOption(int socket, int level, int option, int value) {
  setsockopt(socket, level, option, &value, sizeof(value));
}

absl::StatusOr<FileDescriptor> ListenAt(const sockaddr* address, socklen_t length) {
  FileDescriptor listening(
      socket(address->sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (address->sa_family != AF_UNIX) {
    // Accepted sockets inherit these.
    SetOption(listening.get(), SOL_SOCKET, SO_REUSEADDR, 1);
    SetOption(listening.get(), IPPROTO_TCP, TCP_NODELAY, 1);
    SetOption(listening.get(), IPPROTO_TCP, TCP_USER_TIMEOUT, kUserTimeoutMs);
  }
  if (address->sa_family == AF_INET6) SetOption(listening.get(), IPPROTO_IPV6, IPV6_V6ONLY, 0);
  if (listening.get() < 0 || bind(listening.get(), address, length) != 0 ||
      listen(listening.get(), INT_MAX) != 0) {
    return absl::ErrnoToStatus(errno, "listen");
  }
  return listening;
}

// The port is at the same place in the addresses of IPv4 and IPv6.
in_port_t& PortIn(void* address) { return static_cast<sockaddr_in*>(address)->sin_port; }

}  // namespace

size_t DescriptorLimit() {
  rlimit limit = {};
  getrlimit(RLIMIT_NOFILE, &limit);
  return limit.rlim_cur;
}

absl::StatusOr<std::unique_ptr<Listener>> Listener::Open(const std::string& address,
                                                         Adopter adopt) {
  std::unique_ptr<Listener> listener(new Listener);
  listener->address_ = address;
  const std::optional<std::string> path = UnixPathOf(address);
  if (const absl::Status bound = path ? listener->BindUnix(*path) : listener->BindTcp(address);
      !bound.ok()) {
    return absl::UnavailableError(absl::StrCat("cannot listen on ", Quoted(address),
                                               ": it is in use, or not an address of this host (",
                                               bound.message(), ")"));
  }
  listener->adopt_ = std::move(adopt);
  return listener;
}

Listener::~Listener() {
  thread_.request_stop();
  for (const FileDescriptor& listening : sockets_)
    shutdown(listening.get(), SHUT_RDWR);  // It wakes the thread.
  if (!unix_path_.empty()) unlink(unix_path_.c_str());
}

void Listener::Start() {
  thread_ = std::jthread([this](const std::stop_token& stop) { Serve(stop); });
}

absl::Status Listener::BindUnix(const std::string& path) {
  sockaddr_un address = {.sun_family = AF_UNIX};
  if (path.empty() || path.size() >= sizeof(address.sun_path)) {
    return Invalid("expected a path of 1 to ", sizeof(address.sun_path) - 1, " bytes");
  }
  path.copy(address.sun_path, path.size());
  // A server that was killed leaves its socket behind.
  if (std::error_code unknown; std::filesystem::is_socket(path, unknown)) unlink(path.c_str());
  TD_ASSIGN_OR_RETURN(FileDescriptor listening,
                      ListenAt(reinterpret_cast<sockaddr*>(&address), sizeof(address)));
  sockets_.push_back(std::move(listening));
  unix_path_ = path;
  return absl::OkStatus();
}

absl::Status Listener::BindTcp(const std::string& address) {
  TD_ASSIGN_OR_RETURN(const HostAndPort wanted, ParseHostAndPort(address));
  // Either wildcard means every interface of both families, as far as the host has them.
  const bool wildcard = wanted.host == "0.0.0.0" || wanted.host == "::";
  const addrinfo hints = {.ai_flags = AI_PASSIVE, .ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  if (const int error =
          getaddrinfo(wildcard ? nullptr : wanted.host.c_str(), "0", &hints, &first)) {
    return Invalid(gai_strerror(error));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(first, freeaddrinfo);
  std::vector<addrinfo*> found;
  for (addrinfo* entry = first; entry != nullptr; entry = entry->ai_next) found.push_back(entry);
  // IPv6's wildcard covers IPv4 too.
  if (wildcard) std::ranges::stable_sort(found, std::greater(), &addrinfo::ai_family);

  in_port_t port = htons(wanted.port);
  absl::Status failure;
  for (addrinfo* entry : found) {
    PortIn(entry->ai_addr) = port;
    absl::StatusOr<FileDescriptor> listening = ListenAt(entry->ai_addr, entry->ai_addrlen);
    failure.Update(listening.status());
    if (!listening.ok()) continue;
    getsockname(listening->get(), entry->ai_addr, &entry->ai_addrlen);
    port = PortIn(entry->ai_addr);
    sockets_.push_back(*std::move(listening));
    if (wildcard) break;
  }
  address_ = WithPort(address, ntohs(port));
  return sockets_.empty() ? failure : absl::OkStatus();
}

void Listener::Serve(const std::stop_token& stop) {
  using Clock = std::chrono::steady_clock;
  std::vector<pollfd> watched;
  watched.reserve(sockets_.size());
  for (const FileDescriptor& listening : sockets_) watched.push_back({listening.get(), POLLIN});
  Clock::time_point next_warning;
  while (!stop.stop_requested()) {
    poll(watched.data(), watched.size(), -1);
    for (const pollfd& entry : watched) {
      if (entry.revents == 0 || AcceptOne(entry.fd)) continue;
      if (Clock::now() >= next_warning) {
        next_warning = Clock::now() + std::chrono::seconds(10);
        Log(Severity::kWarning, absl::StrCat("refusing connections to ", address_,
                                             " until others close: the process may open only ",
                                             DescriptorLimit(), " files (ulimit -n)"));
      }
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  }
}

bool Listener::AcceptOne(int listening) {
  const int connection = accept4(listening, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
  if (connection < 0)
    return errno != EMFILE && errno != ENFILE && errno != ENOBUFS && errno != ENOMEM;
  // A new descriptor has the lowest free number, so all below it are in use.
  if (connection + kSpareDescriptors >= DescriptorLimit()) {
    close(connection);
    return false;
  }
  adopt_(listening, connection);
  return true;
}

}  // namespace tensord::server
