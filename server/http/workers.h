#pragma once

#include <condition_variable>
#include <functional>
#include <list>
#include <mutex>
#include <thread>

#include "tensord/core/status.h"

namespace tensord::server {

// Threads for handlers, which may block. Work is never queued: a new thread starts if none is idle.
// A thread ends once it has been idle for a while. Thread-safe.
class Workers {
 public:
  explicit Workers(size_t most) : most_(most) {}
  ~Workers() { Close(); }

  // It fails if no thread can be had, or after Close().
  absl::Status Start(std::function<void()> work);
  // Waits for the work that has started.
  void Close();

 private:
  struct Idle {
    std::condition_variable woken;
    std::function<void()> work;
  };

  void Serve(std::function<void()> work);

  const size_t most_;
  std::mutex mutex_;
  std::condition_variable ended_;
  std::list<Idle*> idle_;  // The last has the warmest caches.
  size_t threads_ = 0;
  bool closed_ = false;
};

}  // namespace tensord::server
