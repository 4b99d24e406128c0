#include "tensord/engine/device/fair_queue.h"

#include <algorithm>
#include <chrono>

#include "tensord/core/tensor.h"

namespace tensord::engine {
namespace {

constexpr int64_t kSlotsForSmallRequests = 2;
// How often a request that waits looks whether it has been interrupted.
constexpr std::chrono::milliseconds kInterruptPeriod{10};

}  // namespace

void FairQueue::Slot::Release() {
  if (queue_ != nullptr) std::exchange(queue_, nullptr)->Release(index_);
}

absl::StatusOr<FairQueue::Slot> FairQueue::Ticket::Await(const Interrupt& interrupt) {
  MutexLock lock(queue_.mutex_);
  slot_ = queue_.Take(demand_);
  if (slot_ >= 0) return Slot(&queue_, slot_);
  TD_RETURN_IF_ERROR(queue_.Enqueue(*this));
  while (!done_.wait_for(lock, kInterruptPeriod, [this] { return state_ == State::kDone; })) {
    lock.unlock();
    absl::Status status = Check(interrupt);
    lock.lock();
    if (status.ok() || state_ != State::kQueued) continue;
    queue_.Dequeue(*this, State::kDone);
    return status;
  }
  TD_RETURN_IF_ERROR(refusal_);
  return Slot(&queue_, slot_);
}

bool FairQueue::Ticket::Withdraw() {
  const MutexLock lock(queue_.mutex_);
  if (state_ != State::kQueued) return false;
  queue_.Dequeue(*this, State::kWithdrawn);
  return true;
}

void FairQueue::Ticket::Dismiss() {
  const MutexLock lock(queue_.mutex_);
  state_ = State::kDone;
  done_.notify_one();
}

void FairQueue::AddSlot() {
  const MutexLock lock(mutex_);
  idle_.push_back(static_cast<int>(holders_.size()));
  holders_.emplace_back();
}

FairQueue::Slot FairQueue::TryAcquire(const Demand& demand) {
  const MutexLock lock(mutex_);
  return {this, Take(demand)};
}

bool FairQueue::has_large_holder() const {
  const MutexLock lock(mutex_);
  return std::ranges::any_of(holders_, &Demand::large);
}

int64_t FairQueue::queued() const {
  const MutexLock lock(mutex_);
  return std::ssize(queue_);
}

void FairQueue::Release(int slot) {
  const MutexLock lock(mutex_);
  holders_[slot] = {};
  idle_.push_back(slot);
  for (auto next = queue_.begin(); next != queue_.end() && !idle_.empty();) {
    Ticket& ticket = **next++;
    ticket.slot_ = Take(ticket.demand_);
    if (ticket.slot_ < 0) continue;
    Load& load = loads_[ticket.demand_.large ? 1 : 0];
    load.round = std::max(load.round, ticket.round_);
    Dequeue(ticket, Ticket::State::kDone);
    ticket.done_.notify_one();
  }
}

int FairQueue::Take(const Demand& demand) {
  if (idle_.empty()) return -1;
  if (demand.shared != nullptr &&
      std::ranges::count(holders_, demand.shared, &Demand::shared) >= demand.shared_slots) {
    return -1;
  }
  if (demand.large) {
    const int64_t most = std::ssize(holders_) - kSlotsForSmallRequests;
    const int64_t all = std::ranges::count_if(holders_, &Demand::large);
    const int64_t own = std::ranges::count_if(holders_, [&](const Demand& holder) {
      return holder.large && holder.connection != nullptr && holder.connection == demand.connection;
    });
    // A connection leaves one slot for the large requests of others.
    if ((all > 0 && all >= most) || (own > 0 && own >= most - 1)) return -1;
  }
  const int slot = idle_.back();
  idle_.pop_back();
  holders_[slot] = demand;
  return slot;
}

absl::Status FairQueue::CheckRoom(const Demand& demand) const {
  const auto [requests, bytes, round] = loads_[demand.large ? 1 : 0];
  // A short message adds little, and must not be shut out by a few long ones.
  const bool too_long =
      requests > 0 && demand.held_bytes > 1 << 16 && demand.held_bytes > limits_.bytes - bytes;
  if (demand.admitted || (requests < limits_.requests && !too_long)) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      absl::StrCat("the server is overloaded: its queue is full, with ", requests,
                   " waiting that hold ", BytesText(bytes), "; try again later"));
}

absl::Status FairQueue::Enqueue(Ticket& ticket) {
  const Demand& demand = ticket.demand_;
  const auto last_where = [&](const auto& holds) {
    mutex_.AssumeHeld();
    const auto found = std::find_if(queue_.rbegin(), queue_.rend(), [&](const Ticket* other) {
      return other->demand_.large == demand.large && holds(other->demand_);
    });
    return found != queue_.rend() ? *found : nullptr;
  };
  const Ticket* own =
      last_where([&](const Demand& other) { return other.connection == demand.connection; });
  ticket.round_ =
      std::max(loads_[demand.large ? 1 : 0].round, own != nullptr ? own->round_ : 0) + 1;
  for (absl::Status room; !(room = CheckRoom(demand)).ok();) {
    Ticket* last = last_where([](const Demand& other) { return !other.admitted; });
    if (last == nullptr || last->round_ <= ticket.round_) return room;
    last->refusal_ = room;
    Dequeue(*last, Ticket::State::kDone);
    last->done_.notify_one();
  }
  queue_.insert(std::ranges::upper_bound(queue_, ticket.round_, {}, &Ticket::round_), &ticket);
  Count(demand, 1);
  ticket.state_ = Ticket::State::kQueued;
  return absl::OkStatus();
}

void FairQueue::Dequeue(Ticket& ticket, Ticket::State state) {
  queue_.erase(std::ranges::find(queue_, &ticket));
  Count(ticket.demand_, -1);
  ticket.state_ = state;
}

void FairQueue::Count(const Demand& demand, int sign) {
  if (demand.admitted) return;
  Load& load = loads_[demand.large ? 1 : 0];
  load.requests += sign;
  load.bytes += sign * demand.held_bytes;
}

}  // namespace tensord::engine
