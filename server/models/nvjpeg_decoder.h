#pragma once

#include "tensord/engine/device/device.h"
#include "tensord/server/models/host_decoder.h"

namespace tensord::server {

// Decodes baseline JPEG files on a GPU with nvJPEG, and leaves other photos to `host`. It uses the
// GPU's hardware decoder if there is one and `hardware` is true. It fails if nvJPEG cannot be
// loaded. The first three arguments must outlive the result.
absl::StatusOr<std::unique_ptr<engine::PhotoDecoder>> OpenNvjpegDecoder(engine::Device& device,
                                                                        const HostDecoder& host,
                                                                        engine::HostBudget& budget,
                                                                        bool hardware);

}  // namespace tensord::server
