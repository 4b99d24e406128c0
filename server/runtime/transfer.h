// Moves stored tensors in and out by chunks. A lane is held only while a chunk is copied, so a slow
// client holds up nobody.
#pragma once

#include <string_view>

#include "tensord/server/device/device.h"
#include "tensord/server/runtime/store.h"

namespace tensord::server {

// A tensor on its way in. Its memory is reserved at the start, and returned if it is not finished.
class Upload {
 public:
  static absl::StatusOr<Upload> Start(Device& device, const TensorSpec& spec, Interrupt interrupt);

  absl::Status Append(std::string_view chunk);
  // Fails unless all the data has come.
  absl::StatusOr<TensorRef> Finish() &&;

 private:
  Upload(Device& device, StoredTensor tensor, Interrupt interrupt)
      : device_(&device), tensor_(std::move(tensor)), interrupt_(std::move(interrupt)) {}

  Device* device_;
  StoredTensor tensor_;
  Interrupt interrupt_;
  size_t received_ = 0;
};

// Fills `destination` from the tensor's bytes at `offset`. The range must lie within the tensor.
absl::Status ReadStored(Device& device, const StoredTensor& tensor, int64_t offset,
                        std::span<char> destination, const Interrupt& interrupt);

}  // namespace tensord::server
