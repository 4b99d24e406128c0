#pragma once

#include "tensord/engine/device/fair_queue.h"
#include "tensord/engine/device/lane.h"

namespace tensord::engine {

struct LaneReturner {
  void operator()(Lane* /*lane*/) { slot.Release(); }

  FairQueue::Slot slot;
};

// Exclusive use of a lane. Call Wait() or Recover() on the lane before the lease ends. The
// interrupt that it was acquired with must outlive the lease.
using Lease = std::unique_ptr<Lane, LaneReturner>;

// A device's lanes, and the queue for them. Thread-safe.
class LanePool {
 public:
  // Only before the first lease.
  void Add(std::unique_ptr<Lane> lane) {
    lanes_.push_back(std::move(lane));
    queue_.AddSlot();
  }

  // Null if it would have to wait.
  Lease TryAcquire(const Interrupt& interrupt, const Demand& demand = {}) {
    return LeaseOf(queue_.TryAcquire(demand), demand, interrupt);
  }
  // Waits for a lane, or fails at once if the queue is full.
  absl::StatusOr<Lease> Acquire(const Interrupt& interrupt, const Demand& demand = {}) {
    FairQueue::Ticket ticket(queue_, demand);
    return Await(ticket, interrupt);
  }
  // The same for a ticket of queue(). The lease is null if the ticket was withdrawn.
  absl::StatusOr<Lease> Await(FairQueue::Ticket& ticket, const Interrupt& interrupt) {
    TD_ASSIGN_OR_RETURN(FairQueue::Slot slot, ticket.Await(interrupt));
    return LeaseOf(std::move(slot), ticket.demand(), interrupt);
  }

  FairQueue& queue() { return queue_; }
  int64_t queued() const { return queue_.queued(); }
  kernels::Backend backend() const { return lanes_.front()->backend(); }

 private:
  Lease LeaseOf(FairQueue::Slot slot, const Demand& demand, const Interrupt& interrupt) {
    if (!slot) return nullptr;
    Lane* lane = lanes_[slot.index()].get();
    lane->Begin(interrupt);
    lane->SetUrgent(!demand.large && queue_.has_large_holder());
    return Lease(lane, LaneReturner{std::move(slot)});
  }

  std::vector<std::unique_ptr<Lane>> lanes_;
  FairQueue queue_;
};

}  // namespace tensord::engine
