// Moves stored tensors in and out by chunks. A lane is held only while a chunk is copied, so a slow
// client holds up nobody.
#pragma once

#include <string_view>

#include "tensord/server/device/device.h"
#include "tensord/server/runtime/region.h"
#include "tensord/server/runtime/store.h"

namespace tensord::server {

// A tensor on its way in. Its memory is taken when the first data comes, and returned if it is not
// finished. Only that first part can be refused by a full queue.
class Upload {
 public:
  // Fails if the tensor does not fit now.
  static absl::StatusOr<Upload> Start(Device& device, const TensorSpec& spec, Interrupt interrupt,
                                      ConnectionId connection = nullptr);

  absl::Status Append(std::string_view chunk);
  absl::Status Append(const Window& chunk);
  // Fails unless all the data has come.
  absl::StatusOr<TensorRef> Finish() &&;

 private:
  // Takes the bytes that have yet to come off the budget's count of those.
  struct Forget {
    void operator()(Budget* budget) const { budget->AddUnfilled(-bytes); }
    int64_t bytes;
  };
  using Copier = absl::FunctionRef<absl::Status(Lane& lane, char* destination)>;

  Upload(Device& device, const TensorSpec& spec, Interrupt interrupt, ConnectionId connection)
      : device_(&device),
        tensor_{spec},
        interrupt_(std::move(interrupt)),
        connection_(connection) {}

  absl::Status Append(int64_t bytes, Copier copy);

  Device* device_;
  StoredTensor tensor_;
  Interrupt interrupt_;
  ConnectionId connection_;
  int64_t received_ = 0;
  std::unique_ptr<Budget, Forget> unfilled_{nullptr, Forget{0}};
};

// Fills `destination` from the tensor's bytes at `offset`. The range must lie within the tensor.
absl::Status ReadStored(Device& device, const StoredTensor& tensor, int64_t offset,
                        std::span<char> destination, const Interrupt& interrupt,
                        const Demand& demand = {});

}  // namespace tensord::server
