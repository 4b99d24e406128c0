#pragma once

#include <unordered_set>

#include <grpcpp/generic/async_generic_service.h>
#include <grpcpp/server_builder.h>

#include "tensord/core/mutex.h"
#include "tensord/proto/private_api/grpc_server.h"
#include "tensord/server/api/admission.h"
#include "tensord/server/api/method.h"
#include "tensord/server/grpc/pollers.h"

namespace tensord::server {

// Drives each gRPC call from its headers to its status. A call is admitted before its message is
// read. Its method's handler then runs once per Turn, and the call holds a thread only during a
// turn.
class Dispatcher {
 public:
  struct Options {
    std::string boot_id;
    std::chrono::nanoseconds spin{};
    // How long a client may stall while it uploads or reads an answer.
    std::chrono::nanoseconds stall_timeout = std::chrono::seconds(30);
    size_t max_threads = 0;
  };

  // Registers the services. They and `admission` must outlive it.
  Dispatcher(grpc::ServerBuilder& builder, std::span<const std::unique_ptr<Service>> services,
             Admission& admission, Options options);
  // Destroy the gRPC server first.
  ~Dispatcher();

  // Call this once the gRPC server is built.
  void Start();
  // From now on, streams end with UNAVAILABLE once they wait for their next message.
  void Drain() { draining_ = true; }
  // Call this once the gRPC server is shut down. It waits for the last turns and for the threads.
  void Stop();

  // The number of turns so far, not counting health checks.
  int64_t turns() const { return turns_; }

 private:
  class Call;
  class UnknownCall;
  struct Route;

  // Ends the calls that have waited too long for their clients.
  void Sweep();

  const Options options_;
  const std::unique_ptr<grpc::ServerCompletionQueue> queue_;
  std::list<private_api::RawService> registered_;
  std::list<Route> routes_;
  grpc::AsyncGenericService unknown_methods_;
  Admission& admission_;
  std::optional<Pollers> pollers_;

  std::atomic<int> calls_ = 0;     // Includes the Calls still waiting for a client.
  std::atomic<int> requests_ = 0;  // Unanswered unary calls, plus running turns of other calls.
  std::atomic<int64_t> turns_ = 0;
  std::atomic<bool> draining_ = false;
  Mutex mutex_;
  std::unordered_set<Call*> admitted_ ABSL_GUARDED_BY(mutex_);
  std::jthread sweeper_;
};

}  // namespace tensord::server
