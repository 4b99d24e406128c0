#include "tensord/client/waiter.h"

namespace tensord::internal {

// One thread at a time polls the queue. If it gets another thread's event, it records the outcome
// and wakes that thread.
bool Waiter::AwaitOutcome(const Outcome& wanted) {
  MutexLock lock(mutex_);
  while (true) {
    while (!wanted.has_value() && polling_) polled_.wait(lock);
    if (wanted.has_value()) return *wanted;
    polling_ = true;
    lock.unlock();
    const auto [outcome, ok] = Next();
    lock.lock();
    *outcome = ok;
    polling_ = false;
    polled_.notify_all();
  }
}

std::pair<Waiter::Outcome*, bool> Waiter::Next() {
  const auto start = std::chrono::steady_clock::now();
  void* tag = nullptr;
  bool ok = false;
  for (bool found = false; !found;) {
    const bool spins = std::chrono::steady_clock::now() - start < spin_;
    const gpr_timespec deadline =
        spins ? gpr_time_0(GPR_CLOCK_MONOTONIC) : gpr_inf_future(GPR_CLOCK_MONOTONIC);
    found = queue_.AsyncNext(&tag, &ok, deadline) == grpc::CompletionQueue::GOT_EVENT;
  }
  return {static_cast<Outcome*>(tag), ok};
}

}  // namespace tensord::internal
