#include "tensord/server/http/workers.h"

namespace tensord::server {

absl::Status Workers::Start(std::function<void()> work) {
  const std::lock_guard lock(mutex_);
  if (closed_) return absl::UnavailableError("the server is stopping");
  if (!idle_.empty()) {
    idle_.back()->work = std::move(work);
    idle_.back()->woken.notify_one();
    idle_.pop_back();
    return absl::OkStatus();
  }
  if (threads_ == most_) {
    return absl::ResourceExhaustedError(
        absl::StrCat("at most ", most_, " HTTP requests can be under way"));
  }
  try {
    std::thread(&Workers::Serve, this, std::move(work)).detach();
  } catch (const std::system_error& error) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the system refuses a thread: ", error.what()));
  }
  ++threads_;
  return absl::OkStatus();
}

void Workers::Close() {
  std::unique_lock lock(mutex_);
  closed_ = true;
  for (Idle* idle : idle_) idle->woken.notify_one();
  ended_.wait(lock, [&] { return threads_ == 0; });
}

void Workers::Serve(std::function<void()> work) {
  constexpr std::chrono::seconds kLongestIdle(10);
  Idle self = {.work = std::move(work)};
  std::unique_lock lock(mutex_);
  while (self.work) {
    lock.unlock();
    std::exchange(self.work, nullptr)();
    lock.lock();
    const auto place = idle_.insert(idle_.end(), &self);
    self.woken.wait_for(lock, kLongestIdle, [&] { return self.work || closed_; });
    if (!self.work) idle_.erase(place);
  }
  --threads_;
  ended_.notify_all();
}

}  // namespace tensord::server
