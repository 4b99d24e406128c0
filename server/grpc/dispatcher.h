#pragma once

#include <unordered_set>

#include <grpcpp/server_builder.h>

#include "tensord/core/mutex.h"
#include "tensord/proto/private_api/grpc_server.h"
#include "tensord/server/api/admission.h"
#include "tensord/server/api/method.h"
#include "tensord/server/grpc/pollers.h"

namespace tensord::server {

// Takes each call from its headers to its status: has it admitted, and gives its method the turns.
// A call is admitted before its message is read, and holds a thread only during a turn.
class Dispatcher {
 public:
  struct Options {
    std::string boot_id;
    std::chrono::nanoseconds spin{};
    // How long a client may leave an upload or an answer standing.
    std::chrono::nanoseconds stall_timeout = std::chrono::seconds(30);
    size_t max_threads = 0;
  };

  // Registers the services. They and `admission` must outlive it.
  Dispatcher(grpc::ServerBuilder& builder, std::span<const std::unique_ptr<Service>> services,
             Admission& admission, Options options);
  // After the gRPC server is destroyed.
  ~Dispatcher();

  // Once the server is built.
  void Start();
  // From now on, streams end with UNAVAILABLE once they wait for their next message.
  void Drain() { draining_ = true; }
  // Once the server is shut down: waits for the last turns, and for the threads.
  void Stop();

  // So far, not counting health checks.
  int64_t turns() const { return turns_; }

 private:
  class Call;
  struct Route;

  // Ends the calls that have waited too long for their clients.
  void Sweep();

  const Options options_;
  const std::unique_ptr<grpc::ServerCompletionQueue> queue_;
  std::list<private_api::RawService> registered_;
  std::list<Route> routes_;
  Admission& admission_;
  std::optional<Pollers> pollers_;

  std::atomic<int> calls_ = 0;     // Also those that wait for a client.
  std::atomic<int> requests_ = 0;  // Unary calls that are not yet answered, and other turns.
  std::atomic<int64_t> turns_ = 0;
  std::atomic<bool> draining_ = false;
  Mutex mutex_;
  std::unordered_set<Call*> admitted_ ABSL_GUARDED_BY(mutex_);
  std::jthread sweeper_;
};

}  // namespace tensord::server
