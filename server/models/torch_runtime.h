#pragma once

#include "tensord/engine/device/device.h"
#include "tensord/engine/models/network.h"
#include "tensord/server/models/model_options.h"

namespace tensord::server {

// For the .pt2 files of tensord.compiled.save. `device` must outlive the result.
absl::StatusOr<std::unique_ptr<engine::ModelRuntime>> OpenTorchRuntime(engine::Device& device,
                                                                       const ModelOptions& options);

}  // namespace tensord::server
