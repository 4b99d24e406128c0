#pragma once

#include <absl/functional/function_ref.h>

#include "tensord/engine/device/lane.h"

namespace tensord::engine {

// Records work that keeps coming to one lane, and replays the recording in place of the host code
// that launches it. The lane must be waited for between two calls with the same key.
class Replayer {
 public:
  // The most that replayed work may allocate in all.
  static constexpr int64_t kMostBytes = 16 << 20;

  // Queues work on the lane that it is given, and frees all that it allocates, even if it fails.
  using Launcher = absl::FunctionRef<absl::Status(Lane& lane)>;

  virtual ~Replayer() = default;

  // Device memory that is the same for every request, as a recording needs for its inputs and
  // results. It may be empty.
  virtual std::span<char> FixedMemory() = 0;
  // Queues the work of `launch`, which an equal key promises to be the same. It may call `launch`
  // twice, or not at all. Returns whether a recording ran.
  virtual absl::StatusOr<bool> Repeat(const std::string& key, Launcher launch) = 0;
};

}  // namespace tensord::engine
