#include "tensord/server/grpc/pollers.h"

#include <algorithm>
#include <bit>

#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_cat.h>

#include "tensord/core/host.h"
#include "tensord/server/monitor/log.h"

namespace tensord::server {
namespace {

// How long the queue may go unpolled before another thread takes over. The watcher checks at the
// same interval, so it can take twice as long.
constexpr std::chrono::milliseconds kLongestAbsence{1};
constexpr std::chrono::milliseconds kSparePollerTimeout{50};
constexpr std::chrono::seconds kPauseAfterFailure{5};

// A poll can come back empty while requests are waiting, so only several empty polls show that none
// are.
constexpr int kPollsToCatchUp = 4;
// How many of those polls this thread still has to make since it last ran a request.
thread_local int polls_owed = 0;

}  // namespace

Pollers::Pollers(grpc::CompletionQueue& queue, std::chrono::nanoseconds spin, size_t max_threads)
    : queue_(queue), spin_(spin), max_threads_(max_threads), cores_(HostCores()) {
  const MutexLock lock(mutex_);
  StartPoller();
  watcher_ = std::jthread([this] { Watch(); });
}

Pollers::~Pollers() {
  queue_.Shutdown();
  const MutexLock lock(mutex_);
  stopping_ = true;
  while (!parked_.empty()) AddPoller();
  work_began_.notify_one();
}

void Pollers::Work(int others_open, absl::FunctionRef<void()> work) {
  {
    const MutexLock lock(mutex_);
    // One thread serves two callers faster than two threads that sleep between requests. So add
    // polling threads only after many recent requests have overlapped.
    const bool met_another = others_open > 0 || polls_owed > 0;
    contended_ = others_open >= 3 ? 0xFFFF : contended_ << 1 | (met_another ? 1 : 0);
    crowded_ = std::popcount(contended_) > (crowded_ ? 6 : 13);
    last_work_ = Clock::now();
    // Keep spare pollers, since reading a large message keeps a poller busy.
    if (--polling_ <= cores_ / 2 && crowded_) AddPoller();
    if (!std::exchange(watching_, true)) work_began_.notify_one();
  }
  const absl::Cleanup back = [this] { ++polling_; };
  work();
  polls_owed = kPollsToCatchUp;
}

void Pollers::Poll() {
  for (Clock::time_point last_event;;) {
    gpr_timespec deadline = gpr_inf_future(GPR_CLOCK_MONOTONIC);
    if (crowded_ || polling_ > 1) {
      deadline = gpr_time_add(gpr_now(GPR_CLOCK_MONOTONIC),
                              gpr_time_from_millis(kSparePollerTimeout.count(), GPR_TIMESPAN));
      polls_owed = 0;
    } else if (polls_owed > 0 || Clock::now() - last_event < spin_) {
      deadline = gpr_time_0(GPR_CLOCK_MONOTONIC);
    }
    void* event = nullptr;
    bool ok = false;
    const grpc::CompletionQueue::NextStatus found = queue_.AsyncNext(&event, &ok, deadline);
    if (found == grpc::CompletionQueue::SHUTDOWN) return;
    if (found == grpc::CompletionQueue::GOT_EVENT) {
      static_cast<Event*>(event)->Happened(ok);
      last_event = Clock::now();
    } else if (deadline.tv_sec != 0) {
      const MutexLock lock(mutex_);
      contended_ = 0;
      crowded_ = false;
    } else if (polls_owed > 0) {
      --polls_owed;
    }
    if (polling_ > 1) {
      MutexLock lock(mutex_);
      ParkIfSpare(lock);
    }
  }
}

void Pollers::ParkIfSpare(std::unique_lock<std::mutex>& lock) {
  if (stopping_ || polling_ <= (crowded_ ? 2 * cores_ : 1)) return;
  --polling_;
  std::condition_variable wanted;
  parked_.push_back(&wanted);
  while (std::ranges::find(parked_, &wanted) != parked_.end()) wanted.wait(lock);
}

void Pollers::AddPoller() {
  if (!parked_.empty()) {
    ++polling_;
    parked_.back()->notify_one();
    parked_.pop_back();
  } else if (!stopping_ && threads_.size() < max_threads_ && Clock::now() >= next_attempt_) {
    try {
      StartPoller();
    } catch (const std::system_error& error) {
      next_attempt_ = Clock::now() + kPauseAfterFailure;
      Log(Severity::kWarning,
          absl::StrCat("cannot start another thread (", error.what(),
                       "), so requests wait for the ", threads_.size(), " there are"));
    }
  }
}

void Pollers::StartPoller() {
  threads_.emplace_back([this] { Poll(); });
  ++polling_;
}

void Pollers::Watch() {
  MutexLock lock(mutex_);
  while (!stopping_) {
    const Clock::duration quiet = Clock::now() - last_work_;
    if (polling_ == 0 && quiet >= kLongestAbsence) AddPoller();
    watching_ = polling_ == 0 || quiet < kSparePollerTimeout;
    if (watching_) {
      work_began_.wait_for(lock, kLongestAbsence);
    } else {
      work_began_.wait(lock);
    }
  }
}

}  // namespace tensord::server
