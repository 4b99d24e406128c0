#pragma once

#include <set>

#include <grpcpp/server_builder.h>

#include "tensord/server/monitor/metrics.h"
#include "tensord/server/rpc/credentials.h"
#include "tensord/server/rpc/method.h"
#include "tensord/server/rpc/pollers.h"

namespace tensord::server {

// Takes each call from its headers to its status: admits it, gives its method the turns, and counts
// it. A call is admitted before its message is read, and holds a thread only during a turn.
class Dispatcher {
 public:
  static constexpr int kMaxCalls = 16384;
  static constexpr int kMaxStreams = 1024;  // Also uploads and downloads.
  static constexpr int kMaxWatches = 256;
  // Beyond kMaxCalls, since a probe that is refused would have a busy server restarted.
  static constexpr int kSpareForHealth = 1024;

  struct Options {
    std::optional<Token> token;
    bool only_health_in_the_clear = false;
    std::string boot_id;
    std::chrono::nanoseconds spin{};
    size_t max_threads = 0;
  };

  // Registers the services, which must outlive it.
  Dispatcher(grpc::ServerBuilder& builder, std::span<const std::unique_ptr<Service>> services,
             Metrics& metrics, Options options);
  // After the gRPC server is destroyed.
  ~Dispatcher();

  // Once the server is built.
  void Start();
  // Those that wait for their next message end with UNAVAILABLE.
  void EndIdleStreams();
  // Once the server is shut down: waits for the last turns, and for the threads.
  void Stop();

  // So far, not counting health checks.
  int64_t turns() const { return turns_; }

 private:
  class Call;
  class Registered;
  struct Route;

  const Options options_;
  const std::unique_ptr<grpc::ServerCompletionQueue> queue_;
  std::list<Registered> registered_;
  std::list<Route> routes_;
  std::optional<Pollers> pollers_;

  std::atomic<int> calls_ = 0;  // Also those that wait for a client.
  std::atomic<int> streams_ = 0;
  std::atomic<int> watches_ = 0;
  std::atomic<int> requests_ = 0;  // Unary calls that are not yet answered, and other turns.
  std::atomic<int64_t> turns_ = 0;
  std::mutex mutex_;
  std::set<Call*> two_way_;
};

}  // namespace tensord::server
