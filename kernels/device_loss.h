// Some CUDA errors, such as an illegal address, end the process's use of the GPU for good.
#pragma once

#include <atomic>

#include "tensord/core/status.h"

namespace tensord::kernels {

// The first such error, or null.
inline std::atomic<const char*> device_loss = nullptr;

inline absl::Status DeviceHealth() {
  const char* cause = device_loss;
  if (cause == nullptr) return absl::OkStatus();
  return absl::UnavailableError(
      absl::StrCat("CUDA: ", cause, "; the process cannot use the GPU until it restarts"));
}

}  // namespace tensord::kernels
