#pragma once

#include <unordered_set>

#include <grpcpp/server_builder.h>

#include "tensord/server/rpc/admission.h"
#include "tensord/server/rpc/credentials.h"
#include "tensord/server/rpc/method.h"
#include "tensord/server/rpc/pollers.h"

namespace tensord::server {

// Takes each call from its headers to its status: admits it, gives its method the turns, and counts
// it. A call is admitted before its message is read, and holds a thread only during a turn.
class Dispatcher {
 public:
  using Recorder = std::function<void(absl::StatusCode code, std::chrono::nanoseconds time)>;

  struct Options {
    std::optional<Token> token;
    bool only_health_in_the_clear = false;
    std::string boot_id;
    std::chrono::nanoseconds spin{};
    // How long a client may leave an upload or an answer standing.
    std::chrono::nanoseconds stall_timeout = std::chrono::seconds(30);
    size_t max_threads = 0;
    // Returns what counts the calls of a method.
    std::function<Recorder(const std::string& method)> recorder_for;
  };

  // Registers the services. They and `memory` must outlive it.
  Dispatcher(grpc::ServerBuilder& builder, std::span<const std::unique_ptr<Service>> services,
             HostBudget& memory, Options options);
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
  class Registered;
  struct Route;

  // Ends the calls that have waited too long for their clients.
  void Sweep();

  const Options options_;
  const std::unique_ptr<grpc::ServerCompletionQueue> queue_;
  std::list<Registered> registered_;
  std::list<Route> routes_;
  Admission admission_;
  std::optional<Pollers> pollers_;

  std::atomic<int> calls_ = 0;     // Also those that wait for a client.
  std::atomic<int> requests_ = 0;  // Unary calls that are not yet answered, and other turns.
  std::atomic<int64_t> turns_ = 0;
  std::atomic<bool> draining_ = false;
  std::mutex mutex_;
  std::unordered_set<Call*> admitted_;
  std::jthread sweeper_;
};

}  // namespace tensord::server
