#pragma once

#include <condition_variable>
#include <list>
#include <mutex>

#include "tensord/server/device/lane.h"

namespace tensord::server {

class LanePool;

struct LaneReturner {
  LanePool* pool = nullptr;
  bool large = false;
  void operator()(Lane* lane) const;
};

// Wait for the lane, or recover it, before this ends.
using Lease = std::unique_ptr<Lane, LaneReturner>;

struct QueueLimits {
  int requests = 256;
  // Of host memory that the waiting requests hold. One request alone may exceed it.
  int64_t bytes = int64_t{1} << 30;
};

struct Demand {
  // It may hold its lane for long, so it cannot have one of the last few.
  bool large = false;
  // It is a later part of a request that was let in, so a full queue does not refuse it.
  bool admitted = false;
  int64_t held_bytes = 0;
};

// A device's lanes, and the bounded queue for them: first come, first served. Thread-safe.
class LanePool {
 public:
  // A place in the queue. Its owner calls Await() once.
  class Ticket {
   public:
    Ticket(LanePool& pool, const Demand& demand) : pool_(pool), demand_(demand) {}

    // Fails at once if the queue is full. The lease is null if the ticket was withdrawn.
    absl::StatusOr<Lease> Await(const Interrupt& interrupt);

    // For a thread that will do this request's work. False unless the ticket is in the queue.
    // Otherwise Await() goes on until Dismiss(), whatever its interrupt says.
    bool Withdraw();
    void Dismiss();

   private:
    friend LanePool;
    friend LaneReturner;
    enum class State { kOutside, kQueued, kWithdrawn, kDone };

    LanePool& pool_;
    const Demand demand_;
    State state_ = State::kOutside;
    Lane* lane_ = nullptr;
    std::condition_variable done_;
  };

  // These two only before the first lease.
  void Add(std::unique_ptr<Lane> lane);
  void Limit(const QueueLimits& limits) { limits_ = limits; }

  // Null if it would have to wait. `interrupt` must outlive the lease.
  Lease TryAcquire(const Interrupt& interrupt, bool large);
  // Waits for a lane, or fails at once if the queue is full.
  absl::StatusOr<Lease> Acquire(const Interrupt& interrupt, const Demand& demand = {}) {
    return Ticket(*this, demand).Await(interrupt);
  }

  int64_t queued() const;
  kernels::Backend backend() const { return lanes_.front()->backend(); }

 private:
  friend LaneReturner;

  // These need the lock. No ticket in the queue could use an idle lane.
  Lane* Take(bool large);
  absl::Status Enqueue(Ticket& ticket);
  void Dequeue(Ticket& ticket, Ticket::State state);

  std::vector<std::unique_ptr<Lane>> lanes_;
  QueueLimits limits_;
  mutable std::mutex mutex_;
  std::vector<Lane*> idle_;  // The last one returned, with the warmest memory, goes out first.
  std::list<Ticket*> queue_;
  size_t large_leases_ = 0;
  int64_t queued_bytes_ = 0;
};

}  // namespace tensord::server
