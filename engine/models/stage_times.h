#pragma once

#include <chrono>

namespace tensord::engine {

// The parts of a program's compute time that went to photos and models.
struct StageTimes {
  std::chrono::nanoseconds decode{};
  std::chrono::nanoseconds resize{};
  std::chrono::nanoseconds model{};
};

}  // namespace tensord::engine
