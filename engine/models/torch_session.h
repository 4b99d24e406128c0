// Runs a model that PyTorch's AOTInductor has compiled into a shared library. Only the C interfaces
// of that library and of libtorch are used, so the build needs nothing of PyTorch.
#pragma once

#include "tensord/engine/device/device.h"
#include "tensord/engine/models/network.h"
#include "tensord/engine/models/run_turns.h"
#include "tensord/engine/models/session.h"

namespace tensord::engine {

// It stays loaded until the process ends. An empty `folder` is wherever the system finds it.
absl::Status LoadLibtorch(const std::string& folder);

struct CompiledModel {
  std::string library;
  std::string kernel_folder;
  std::vector<Port> outputs;
  std::shared_ptr<const void> files;  // It keeps those two.
};

// libtorch must be loaded. The first two arguments must outlive the result.
absl::StatusOr<std::unique_ptr<Session>> OpenTorchSession(Device& device, RunTurns& turns,
                                                          const CompiledModel& model);

}  // namespace tensord::engine
