#pragma once

#include "tensord/engine/exec/host_budget.h"
#include "tensord/engine/models/photo_decoder.h"

namespace tensord::server {

// Decodes on the CPU's threads, and uploads the pixels if the device is a GPU.
class HostDecoder final : public engine::PhotoDecoder {
 public:
  // The host memory that decoding takes is counted in `budget`.
  explicit HostDecoder(engine::HostBudget& budget) : budget_(budget) {}

  const char* name() const override { return "libjpeg-turbo"; }
  absl::StatusOr<engine::PhotoFile> Open(std::string_view bytes) const override;
  absl::Status Decode(kernels::Context& context, std::span<const Task> tasks) const override;

 private:
  engine::HostBudget& budget_;
};

}  // namespace tensord::server
