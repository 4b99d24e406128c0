#pragma once

#include <array>
#include <condition_variable>
#include <list>
#include <vector>

#include "tensord/core/mutex.h"
#include "tensord/core/status.h"
#include "tensord/engine/device/interrupt.h"

namespace tensord::engine {

// Tells one client connection from the others. Null is the server itself.
using ConnectionId = const void*;

// These limits apply separately to small requests and to large ones.
struct QueueLimits {
  int requests = 256;
  // The host memory that waiting requests may hold. A request that waits alone may exceed this.
  int64_t bytes = int64_t{1} << 30;
};

struct Demand {
  // A large request may hold its slot for a long time, so it cannot take the last few slots.
  bool large = false;
  // The work continues a request that was already admitted, so a full queue does not refuse it.
  bool admitted = false;
  int64_t held_bytes = 0;
  ConnectionId connection = nullptr;
  // Requests with the same `shared` pointer, such as a model, hold at most `shared_slots` slots
  // together. The rest wait in the queue, where they can be batched.
  const void* shared = nullptr;
  int shared_slots = 0;
};

// A few slots, such as a device's lanes, and a bounded queue for them. Thread-safe.
//
// Connections take turns, and each connection's requests are served in order. When the queue is
// full, a new request evicts the last request of a connection that has more requests waiting.
class FairQueue {
 public:
  // Holds one slot, or none, until it is released or destroyed.
  class Slot {
   public:
    Slot() = default;
    Slot(Slot&& other) noexcept { *this = std::move(other); }
    Slot& operator=(Slot&& other) noexcept {
      std::swap(queue_, other.queue_);
      std::swap(index_, other.index_);
      return *this;
    }
    ~Slot() { Release(); }

    explicit operator bool() const { return queue_ != nullptr; }
    // Slots count from 0, in the order in which they were added.
    int index() const { return index_; }
    void Release();

   private:
    friend FairQueue;
    Slot(FairQueue* queue, int index) : queue_(index >= 0 ? queue : nullptr), index_(index) {}

    FairQueue* queue_ = nullptr;
    int index_ = -1;
  };

  // A place in the queue. Its owner calls Await() once.
  class Ticket {
   public:
    Ticket(FairQueue& queue, const Demand& demand) : queue_(queue), demand_(demand) {}

    const Demand& demand() const { return demand_; }

    // Fails at once if the queue is full. There is no slot if the ticket was withdrawn.
    absl::StatusOr<Slot> Await(const Interrupt& interrupt);

    // Takes the ticket out of the queue, so that the calling thread can do the request's work.
    // Returns false if it was not queued. On success, Await() blocks until Dismiss(), even if it is
    // interrupted.
    bool Withdraw();
    void Dismiss();

   private:
    friend FairQueue;
    enum class State { kOutside, kQueued, kWithdrawn, kDone };

    FairQueue& queue_;
    const Demand demand_;
    State state_ = State::kOutside;
    int64_t round_ = 0;  // A connection has one request in each round.
    int slot_ = -1;
    absl::Status refusal_;
    std::condition_variable done_;
  };

  // Call AddSlot() and Limit() only before the first slot is taken.
  void AddSlot();
  void Limit(const QueueLimits& limits) { limits_ = limits; }

  // Returns an empty Slot instead of waiting.
  Slot TryAcquire(const Demand& demand);
  absl::StatusOr<Slot> Acquire(const Interrupt& interrupt, const Demand& demand) {
    return Ticket(*this, demand).Await(interrupt);
  }

  int64_t queued() const;
  // Whether any slot is held by a large request.
  bool has_large_holder() const;

 private:
  // The queue's totals for one class of requests, small or large.
  struct Load {
    int requests = 0;  // `requests` and `bytes` count the waiting requests that are not `admitted`.
    int64_t bytes = 0;
    int64_t round = 0;  // The latest round that has been served.
  };

  void Release(int slot);

  // Returns an idle slot that `demand` may use, or -1. This never overtakes the queue, because
  // Release() has already served every queued ticket that could use an idle slot.
  int Take(const Demand& demand) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status CheckRoom(const Demand& demand) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status Enqueue(Ticket& ticket) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Dequeue(Ticket& ticket, Ticket::State state) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Count(const Demand& demand, int sign) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  QueueLimits limits_;
  mutable Mutex mutex_;
  std::vector<Demand> holders_ ABSL_GUARDED_BY(mutex_);  // By slot. An idle one has the default.
  std::vector<int> idle_ ABSL_GUARDED_BY(mutex_);      // A stack, so the warmest memory is reused.
  std::list<Ticket*> queue_ ABSL_GUARDED_BY(mutex_);   // In order of their rounds.
  std::array<Load, 2> loads_ ABSL_GUARDED_BY(mutex_);  // Small and large.
};

}  // namespace tensord::engine
