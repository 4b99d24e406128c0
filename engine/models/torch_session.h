// Runs a model that PyTorch's AOTInductor has compiled into a shared library. Only the C interfaces
// of that library and of libtorch are used, so the build needs nothing of PyTorch.
#pragma once

#include "tensord/engine/device/device.h"
#include "tensord/engine/models/network.h"
#include "tensord/engine/models/run_turns.h"
#include "tensord/engine/models/session.h"

namespace tensord::engine {

// Loads libtorch for the life of the process. An empty `folder` uses the system's search path.
absl::Status LoadLibtorch(const std::string& folder);

struct CompiledModel {
  std::string library;
  std::string kernel_folder;
  std::vector<Port> outputs;
  std::shared_ptr<const void> files;  // Keeps `library` and `kernel_folder` on disk.
};

// libtorch must be loaded. The first two arguments must outlive the result.
absl::StatusOr<std::unique_ptr<Session>> OpenTorchSession(Device& device, RunTurns& turns,
                                                          const CompiledModel& model);

}  // namespace tensord::engine
