#include "tensord/engine/models/run_turns.h"

#include <absl/cleanup/cleanup.h>

namespace tensord::engine {
namespace {

constexpr std::chrono::milliseconds kBetweenLooks(20);

}  // namespace

absl::Status RunTurns::Take(const Interrupt& interrupt, const std::function<absl::Status()>& run,
                            const std::function<void()>& stop) {
  std::unique_lock lock(mutex_);
  const auto own = line_.insert(line_.end(), {interrupt, stop});
  const absl::Cleanup leave = [&] {
    if (!lock.owns_lock()) lock.lock();
    line_.erase(own);
    changed_.notify_all();
  };
  if (own == line_.begin()) changed_.notify_all();
  while (!changed_.wait_for(lock, kBetweenLooks, [&] { return own == line_.begin(); })) {
    TD_RETURN_IF_ERROR(Check(interrupt));
  }
  lock.unlock();
  TD_RETURN_IF_ERROR(Check(interrupt));
  absl::Status status = run();
  if (!status.ok()) TD_RETURN_IF_ERROR(Check(interrupt));
  return status;
}

void RunTurns::Watch(const std::stop_token& ended) {
  std::unique_lock lock(mutex_);
  while (changed_.wait(lock, ended, [&] { return !line_.empty(); })) {
    if (changed_.wait_for(lock, kBetweenLooks, [&] { return line_.empty(); })) continue;
    if (!Check(line_.front().interrupt).ok()) line_.front().stop();
  }
}

}  // namespace tensord::engine
