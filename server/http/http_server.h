#pragma once

#include <absl/time/time.h>

#include "tensord/server/api/admission.h"
#include "tensord/server/net/tls_files.h"

namespace tensord::server {

// Serves routes.h on the connections that it is given, through libmicrohttpd. A few threads read
// and write all connections, so a slow one holds no thread. Handlers run on threads of their own.
class HttpServer {
 public:
  struct Options {
    TlsFiles tls;
    bool needs_loopback_host = false;  // See browser_guard.h.
    std::chrono::nanoseconds stall_timeout;
    size_t max_threads = 0;
    std::string deepstack_model;
  };

  // The first three arguments must outlive the server.
  static absl::StatusOr<std::unique_ptr<HttpServer>> Start(
      std::span<const std::unique_ptr<Service>> services, Admission& admission,
      engine::HostBudget& request_memory, const Options& options);

  // It cancels the requests that are still under way.
  virtual ~HttpServer() = default;

  // Takes ownership of a connected socket.
  virtual void Adopt(int socket) = 0;
  // From now on each connection is closed after its answer.
  virtual void BeginDrain() = 0;
  virtual void AwaitRequests(absl::Time deadline) = 0;
  // How many handlers have run, not counting health checks.
  virtual int64_t turns() const = 0;
};

}  // namespace tensord::server
