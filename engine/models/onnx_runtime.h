#pragma once

#include "tensord/engine/device/device.h"
#include "tensord/engine/models/network.h"

namespace tensord::engine {

struct OnnxRuntimeOptions {
  std::string library = "libonnxruntime.so.1";
  // An execution provider to put before the device's own, such as tensorrt. Empty for none.
  std::string provider;
  // For that provider, or else for the device's own.
  std::map<std::string, std::string> provider_options;
  int threads = 1;    // The most that compute at once, for all the networks together.
  int instances = 1;  // On the CPU, this many runs go at once, and divide the threads among them.
  int64_t max_batch = 1;
  bool graphs = true;  // Whether a run on a GPU may be a CUDA graph.
};

// Loads the library, which then stays until the process ends. `device` must outlive the result.
absl::StatusOr<std::unique_ptr<ModelRuntime>> OpenOnnxRuntime(Device& device,
                                                              const OnnxRuntimeOptions& options);

}  // namespace tensord::engine
