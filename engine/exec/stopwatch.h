#pragma once

#include <chrono>
#include <utility>

namespace tensord::engine {

class Stopwatch {
 public:
  // The time since the last lap, or the start.
  std::chrono::nanoseconds Lap() {
    const auto before = std::exchange(last_, std::chrono::steady_clock::now());
    return last_ - before;
  }

 private:
  std::chrono::steady_clock::time_point last_ = std::chrono::steady_clock::now();
};

}  // namespace tensord::engine
