#pragma once

#include <array>
#include <mutex>
#include <optional>
#include <unordered_map>

#include "tensord/server/runtime/origin.h"

namespace tensord::server {

// Counts the open calls, and gives each connection a share of them and of the host's memory, so
// that none can take all. Thread-safe.
class Admission {
  struct Connection;

 public:
  // Each has a limit of its own, so that one kind of call cannot shut out another.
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

  // One call's place.
  class Pass {
   public:
    Pass() = default;
    Pass(const Pass&) = delete;
    Pass& operator=(const Pass&) = delete;
    ~Pass();

    // The connection's share, which lasts as long as this.
    HostBudget& memory() const;
    // Another call may have the place from now on.
    void Vacate();

   private:
    friend Admission;

    Admission* admission_ = nullptr;
    ConnectionId id_ = nullptr;
    Connection* connection_ = nullptr;
    std::optional<Pool> pool_;
  };

  explicit Admission(HostBudget& memory) : memory_(memory) {}

  absl::Status Admit(ConnectionId id, Pool pool, Pass& pass);
  bool IsFull(Pool pool) const;

 private:
  struct Connection {
    explicit Connection(HostBudget& whole) : memory(whole, 0.75, "one connection") {}

    HostBudget memory;
    std::array<int, kPoolCount> open = {};
    int passes = 0;
  };

  HostBudget& memory_;
  mutable std::mutex mutex_;
  std::unordered_map<ConnectionId, Connection> connections_;  // Those that have a pass.
  std::array<int, kPoolCount> open_ = {};
};

}  // namespace tensord::server
