#pragma once

#include <functional>

#include <absl/status/status.h>

namespace tensord::engine {

// Returns an error once a request is cancelled or past its deadline. It must be thread-safe. An
// empty one never interrupts.
using Interrupt = std::function<absl::Status()>;

inline absl::Status Check(const Interrupt& interrupt) {
  return interrupt ? interrupt() : absl::OkStatus();
}

}  // namespace tensord::engine
