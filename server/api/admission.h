#pragma once

#include <array>
#include <optional>
#include <unordered_map>

#include <absl/functional/function_ref.h>

#include "tensord/core/mutex.h"
#include "tensord/server/api/method.h"
#include "tensord/server/api/token.h"

namespace tensord::server {

// What every transport does before it reads a request, and after it has answered. It checks the
// token and limits the open calls. Each connection gets only a share of the calls and of the host's
// memory, so that no connection can take them all. It also records each call in the metrics and the
// log. Thread-safe.
class Admission {
  struct Connection;

 public:
  using Counter = std::function<void(absl::StatusCode code, std::chrono::nanoseconds time)>;
  using Recorder = std::function<void(const absl::Status& status, std::chrono::nanoseconds time,
                                      absl::FunctionRef<std::string()> peer)>;

  struct Options {
    std::optional<Token> token;
    bool only_health_in_the_clear = false;
    // Returns the function that counts a method's calls. `counter_for` may be empty.
    std::function<Counter(const std::string& method)> counter_for;
  };

  // What a transport knows of a call from its headers.
  struct Arrival {
    const Method& method;
    const engine::Origin& origin;
    std::optional<absl::string_view> authorization;
    absl::FunctionRef<bool()> is_encrypted;
  };

  // Each pool has its own limit, so that one kind of call cannot shut out another.
  enum Pool {
    kUnary,
    kStreams,
    kTransfers,
    kOpenUnary,  // These two need no credentials.
    kOpenStreams,
    kPoolCount,
  };

  struct Limit {
    int total;
    int per_connection;
    const char* calls;
  };
  static constexpr std::array<Limit, kPoolCount> kLimits = {{
      {16384, 12288, "calls"},
      {2048, 1024, "streams"},
      {2048, 1024, "uploads and downloads"},
      {2048, 1024, "health checks"},
      {2048, 1024, "health watches and reflection streams"},
  }};

  // An admitted call's slot in its pool. Destroying the pass frees the slot.
  class Pass {
   public:
    Pass() = default;
    Pass(const Pass&) = delete;
    Pass& operator=(const Pass&) = delete;
    ~Pass();

    // The connection's share of host memory. It is valid as long as this pass.
    engine::HostBudget& memory() const;
    // Frees the slot early, for another call.
    void Vacate();

   private:
    friend Admission;

    Admission* admission_ = nullptr;
    engine::ConnectionId id_ = nullptr;
    Connection* connection_ = nullptr;
    std::optional<Pool> pool_;
  };

  Admission(engine::HostBudget& memory, Options options)
      : memory_(memory), options_(std::move(options)) {}

  static Pool PoolOf(const Method& method);

  absl::Status Admit(const Arrival& arrival, Pass& pass);
  bool IsFull(Pool pool) const;
  // Returns the function that records a method's answers. It must not outlive `method`.
  Recorder RecorderFor(const Method& method) const;

 private:
  struct Connection {
    explicit Connection(engine::HostBudget& whole) : memory(whole, 0.75, "one connection") {}

    engine::HostBudget memory;
    std::array<int, kPoolCount> open = {};
    int passes = 0;
  };

  absl::Status CheckAccess(const Arrival& arrival) const;

  engine::HostBudget& memory_;
  const Options options_;
  mutable Mutex mutex_;
  std::unordered_map<engine::ConnectionId, Connection> connections_
      ABSL_GUARDED_BY(mutex_);  // Those that have a pass.
  std::array<int, kPoolCount> open_ ABSL_GUARDED_BY(mutex_) = {};
};

}  // namespace tensord::server
