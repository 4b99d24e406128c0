#pragma once

#include <condition_variable>
#include <functional>
#include <list>
#include <mutex>
#include <thread>

#include "tensord/engine/device/interrupt.h"

namespace tensord::engine {

// Runs networks one at a time, in order of arrival. A run uses all the threads or the whole GPU, so
// concurrent runs would only oversubscribe them. Thread-safe.
class RunTurns {
 public:
  // Calls `run` when its turn comes. If the caller is interrupted during it, another thread calls
  // `stop`, which is to make `run` return soon.
  absl::Status Take(const Interrupt& interrupt, const std::function<absl::Status()>& run,
                    const std::function<void()>& stop);

 private:
  struct Turn {
    const Interrupt& interrupt;
    const std::function<void()>& stop;
  };

  void Watch(const std::stop_token& ended);

  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::list<Turn> line_;  // The first is running.
  std::jthread watcher_{[this](const std::stop_token& ended) { Watch(ended); }};
};

}  // namespace tensord::engine
