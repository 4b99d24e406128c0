#pragma once

#include <condition_variable>
#include <list>
#include <thread>

#include <absl/functional/function_ref.h>
#include <grpcpp/completion_queue.h>

#include "tensord/core/mutex.h"

namespace tensord::server {

// The tag of an operation on the queue.
class Event {
 public:
  virtual void Happened(bool ok) = 0;

 protected:
  ~Event() = default;
};

// The threads that take events from a completion queue. The thread that reads a request also runs
// it and writes its answer, since waking another thread takes as long as a detection.
//
// One thread serves requests while they arrive one at a time, which keeps its caches warm. If it is
// busy for more than a millisecond, a second thread starts polling. When requests keep overlapping,
// several threads poll.
class Pollers {
 public:
  // A thread that polls alone does so without sleeping for `spin` after each event.
  Pollers(grpc::CompletionQueue& queue, std::chrono::nanoseconds spin, size_t max_threads);
  // Shuts the queue down. No operation may start on it any more.
  ~Pollers();

  // Runs a request's work, which may block, from within an event.
  void Work(int others_open, absl::FunctionRef<void()> work);

 private:
  using Clock = std::chrono::steady_clock;

  void Poll();
  void Watch();
  void AddPoller() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void StartPoller() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void ParkIfSpare(std::unique_lock<std::mutex>& lock) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  grpc::CompletionQueue& queue_;
  const std::chrono::nanoseconds spin_;
  const size_t max_threads_;
  const int cores_;

  Mutex mutex_;
  std::atomic<int> polling_ = 0;
  std::atomic<bool> crowded_ = false;
  uint16_t contended_ ABSL_GUARDED_BY(mutex_) = 0;  // Per recent request: 1 if it met another.
  Clock::time_point last_work_ ABSL_GUARDED_BY(mutex_);
  Clock::time_point next_attempt_
      ABSL_GUARDED_BY(mutex_);  // To start a thread, after the system has refused one.
  std::vector<std::condition_variable*> parked_
      ABSL_GUARDED_BY(mutex_);  // The last was parked most recently.
  std::condition_variable work_began_;
  bool watching_ ABSL_GUARDED_BY(mutex_) = false;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::list<std::jthread> threads_ ABSL_GUARDED_BY(mutex_);
  std::jthread watcher_;
};

}  // namespace tensord::server
