#include "tensord/server/runtime/transfer.h"

namespace tensord::server {
namespace {

// Queues `work` on a lane and waits for it, whether or not queueing succeeded. A full queue refuses
// only the first part of a transfer.
template <typename Work>
absl::Status OnLane(Device& device, const Interrupt& interrupt, bool first, const Work& work) {
  TD_ASSIGN_OR_RETURN(const Lease lane, device.lanes().Acquire(interrupt, {.admitted = !first}));
  absl::Status status = work(*lane);
  status.Update(lane->Wait());
  return status;
}

}  // namespace

absl::StatusOr<Upload> Upload::Start(Device& device, const TensorSpec& spec, Interrupt interrupt) {
  StoredTensor tensor = {spec};
  TD_RETURN_IF_ERROR(OnLane(device, interrupt, true, [&](Lane& lane) -> absl::Status {
    TD_ASSIGN_OR_RETURN(tensor.buffer, lane.Allocate(spec.bytes()));
    return absl::OkStatus();
  }));
  return Upload(device, std::move(tensor), std::move(interrupt));
}

absl::Status Upload::Append(std::string_view chunk) {
  if (chunk.empty()) return absl::OkStatus();
  if (chunk.size() > tensor_.spec.bytes() - received_) {
    return CheckByteCount(tensor_.spec, received_ + chunk.size());
  }
  TD_RETURN_IF_ERROR(OnLane(*device_, interrupt_, false, [&](Lane& lane) {
    return lane.Upload(static_cast<char*>(tensor_.buffer.get()) + received_, chunk.data(),
                       static_cast<int64_t>(chunk.size()));
  }));
  received_ += chunk.size();
  return absl::OkStatus();
}

absl::StatusOr<TensorRef> Upload::Finish() && {
  if (interrupt_) TD_RETURN_IF_ERROR(interrupt_());
  TD_RETURN_IF_ERROR(CheckByteCount(tensor_.spec, received_));
  return std::make_shared<const StoredTensor>(std::move(tensor_));
}

absl::Status ReadStored(Device& device, const StoredTensor& tensor, int64_t offset,
                        std::span<char> destination, const Interrupt& interrupt) {
  return OnLane(device, interrupt, offset == 0, [&](Lane& lane) {
    return lane.Transfer(destination.data(),
                         {static_cast<const char*>(tensor.buffer.get()) + offset,
                          static_cast<int64_t>(destination.size())});
  });
}

}  // namespace tensord::server
