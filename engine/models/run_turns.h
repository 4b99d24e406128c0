#pragma once

#include <condition_variable>
#include <functional>
#include <list>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "tensord/engine/device/interrupt.h"

namespace tensord::engine {

// Lets a fixed number of network runs go at once, in order of arrival. Together they use all the
// threads or the whole GPU, so more runs would only oversubscribe those. Thread-safe.
class RunTurns {
 public:
  explicit RunTurns(int at_once = 1);

  // Calls `run` when its turn comes, with a number below `at_once` that no other run has. If the
  // caller is interrupted during it, another thread calls `stop` to make `run` return soon.
  absl::Status Take(const Interrupt& interrupt, const std::function<absl::Status(int)>& run,
                    const std::function<void()>& stop);

 private:
  struct Turn {
    const Interrupt& interrupt;
    const std::function<void()>& stop;
    std::optional<int> place;  // Set while it runs.
  };

  void FillPlaces();
  void Watch(const std::stop_token& ended);

  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::list<Turn> line_;  // The running turns come first.
  std::vector<int> free_places_;
  std::jthread watcher_{[this](const std::stop_token& ended) { Watch(ended); }};
};

}  // namespace tensord::engine
