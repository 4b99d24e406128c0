#pragma once

#include <absl/functional/function_ref.h>

#include "tensord/engine/device/lane.h"

namespace tensord::engine {

// Records work that recurs on one lane, and replays the recording instead of running the host code
// that launches it. Wait for the lane between two calls with the same key.
class Replayer {
 public:
  // The most that replayed work may allocate in all.
  static constexpr int64_t kMostBytes = 16 << 20;

  // Queues work on the lane that it is given, and frees all that it allocates, even if it fails.
  using Launcher = absl::FunctionRef<absl::Status(Lane& lane)>;

  virtual ~Replayer() = default;

  // Device memory whose address is the same in every request, for a recording's inputs and results.
  // It may be empty.
  virtual std::span<char> FixedMemory() = 0;
  // Queues the work of `launch`. Equal keys must mean identical work. `launch` may be called twice,
  // or not at all. Returns whether a recording was replayed.
  virtual absl::StatusOr<bool> Repeat(const std::string& key, Launcher launch) = 0;
};

}  // namespace tensord::engine
