#include "tensord/server/device/lane_pool.h"

#include <chrono>

namespace tensord::server {
namespace {

constexpr size_t kLanesForSmallRequests = 2;
// How often a request that waits looks whether it has been interrupted.
constexpr std::chrono::milliseconds kInterruptPeriod{10};

}  // namespace

void LaneReturner::operator()(Lane* lane) const {
  const std::lock_guard lock(pool->mutex_);
  pool->idle_.push_back(lane);
  if (large) --pool->large_leases_;
  for (auto next = pool->queue_.begin(); next != pool->queue_.end() && !pool->idle_.empty();) {
    LanePool::Ticket& ticket = **next++;
    ticket.lane_ = pool->Take(ticket.demand_.large);
    if (ticket.lane_ == nullptr) continue;
    pool->Dequeue(ticket, LanePool::Ticket::State::kDone);
    ticket.done_.notify_one();
  }
}

absl::StatusOr<Lease> LanePool::Ticket::Await(const Interrupt& interrupt) {
  std::unique_lock lock(pool_.mutex_);
  lane_ = pool_.Take(demand_.large);
  if (lane_ == nullptr) {
    TD_RETURN_IF_ERROR(pool_.Enqueue(*this));
    while (!done_.wait_for(lock, kInterruptPeriod, [this] { return state_ == State::kDone; })) {
      lock.unlock();
      absl::Status status = interrupt ? interrupt() : absl::OkStatus();
      lock.lock();
      if (status.ok() || state_ != State::kQueued) continue;
      pool_.Dequeue(*this, State::kDone);
      return status;
    }
  }
  lock.unlock();
  if (lane_ != nullptr) lane_->Begin(interrupt);
  return Lease(lane_, {&pool_, demand_.large});
}

bool LanePool::Ticket::Withdraw() {
  const std::lock_guard lock(pool_.mutex_);
  if (state_ != State::kQueued) return false;
  pool_.Dequeue(*this, State::kWithdrawn);
  return true;
}

void LanePool::Ticket::Dismiss() {
  const std::lock_guard lock(pool_.mutex_);
  state_ = State::kDone;
  done_.notify_one();
}

void LanePool::Add(std::unique_ptr<Lane> lane) {
  idle_.push_back(lane.get());
  lanes_.push_back(std::move(lane));
}

Lease LanePool::TryAcquire(const Interrupt& interrupt, bool large) {
  std::unique_lock lock(mutex_);
  Lease lease(Take(large), {this, large});
  lock.unlock();
  if (lease != nullptr) lease->Begin(interrupt);
  return lease;
}

int64_t LanePool::queued() const {
  const std::lock_guard lock(mutex_);
  return std::ssize(queue_);
}

Lane* LanePool::Take(bool large) {
  const bool room_for_large =
      large_leases_ == 0 || large_leases_ + kLanesForSmallRequests < lanes_.size();
  if (idle_.empty() || (large && !room_for_large)) return nullptr;
  if (large) ++large_leases_;
  Lane* lane = idle_.back();
  idle_.pop_back();
  return lane;
}

absl::Status LanePool::Enqueue(Ticket& ticket) {
  const int64_t bytes = ticket.demand_.held_bytes;
  // A short message adds little, and must not be shut out by a few long ones.
  const bool too_long = !queue_.empty() && bytes > 1 << 16 && bytes > limits_.bytes - queued_bytes_;
  if (!ticket.demand_.admitted && (std::ssize(queue_) >= limits_.requests || too_long)) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the server is overloaded: its queue is full, with ", queue_.size(),
                     " waiting that hold ", BytesText(queued_bytes_), "; try again later"));
  }
  queue_.push_back(&ticket);
  queued_bytes_ += bytes;
  ticket.state_ = Ticket::State::kQueued;
  return absl::OkStatus();
}

void LanePool::Dequeue(Ticket& ticket, Ticket::State state) {
  queue_.erase(std::ranges::find(queue_, &ticket));
  queued_bytes_ -= ticket.demand_.held_bytes;
  ticket.state_ = state;
}

}  // namespace tensord::server
