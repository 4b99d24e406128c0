// Moves stored tensors in and out by chunks. A lane is held only while a chunk is copied, so a slow
// client holds up nobody.
#pragma once

#include <string_view>

#include "tensord/engine/device/device.h"
#include "tensord/engine/exec/names.h"

namespace tensord::server {

// A tensor that is being uploaded. Its memory is allocated when the first chunk arrives, and freed
// if the upload is not finished. A full queue can refuse only the first chunk.
class Upload {
 public:
  // Fails if the tensor does not fit now.
  static absl::StatusOr<Upload> Start(engine::Device& device, const TensorSpec& spec,
                                      engine::Interrupt interrupt,
                                      engine::ConnectionId connection = nullptr);

  absl::Status Append(std::string_view chunk);
  absl::Status Append(const engine::ExternalRange& chunk);
  // Fails unless all the data has come.
  absl::StatusOr<engine::TensorRef> Finish() &&;

 private:
  // Subtracts this upload's missing bytes from the budget's count of unfilled bytes.
  struct Forget {
    void operator()(engine::Budget* budget) const { budget->AddUnfilled(-bytes); }
    int64_t bytes;
  };
  using Copier = absl::FunctionRef<absl::Status(engine::Lane& lane, char* destination)>;

  Upload(engine::Device& device, const TensorSpec& spec, engine::Interrupt interrupt,
         engine::ConnectionId connection)
      : device_(&device),
        tensor_{spec},
        interrupt_(std::move(interrupt)),
        connection_(connection) {}

  absl::Status Append(int64_t bytes, Copier copy);
  void SetUnfilled(int64_t bytes);

  engine::Device* device_;
  engine::DeviceTensor tensor_;
  engine::Interrupt interrupt_;
  engine::ConnectionId connection_;
  int64_t received_ = 0;
  std::unique_ptr<engine::Budget, Forget> unfilled_{nullptr, Forget{0}};
};

// Fills `destination` from the tensor's bytes at `offset`. The range must lie within the tensor.
absl::Status ReadStored(engine::Device& device, const engine::DeviceTensor& tensor, int64_t offset,
                        std::span<char> destination, const engine::Interrupt& interrupt,
                        const engine::Demand& demand = {});

}  // namespace tensord::server
