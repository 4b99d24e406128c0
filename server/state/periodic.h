#pragma once

#include <condition_variable>
#include <functional>
#include <thread>

namespace tensord::server {

// Does `work` after each period, until the thread is destroyed.
inline std::jthread Every(std::chrono::milliseconds period, std::function<void()> work) {
  return std::jthread([period, work = std::move(work)](const std::stop_token& stop) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any stopped;
    while (!stopped.wait_for(lock, stop, period, [&] { return stop.stop_requested(); })) work();
  });
}

}  // namespace tensord::server
