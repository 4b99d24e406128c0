#include "tensord/server/state/transfer.h"

namespace tensord::server {
namespace {

// Queues `work` on a lane and waits for it, whether or not queueing succeeded.
template <typename Work>
absl::Status OnLane(engine::Device& device, const engine::Interrupt& interrupt,
                    const engine::Demand& demand, const Work& work) {
  TD_RETURN_IF_ERROR(engine::Check(interrupt));
  TD_ASSIGN_OR_RETURN(const engine::Lease lane, device.lanes().Acquire(interrupt, demand));
  absl::Status status = work(*lane);
  status.Update(lane->Wait());
  return status;
}

}  // namespace

absl::StatusOr<Upload> Upload::Start(engine::Device& device, const TensorSpec& spec,
                                     engine::Interrupt interrupt, engine::ConnectionId connection) {
  TD_RETURN_IF_ERROR(device.budget().CheckRoom(spec.bytes()));
  return Upload(device, spec, std::move(interrupt), connection);
}

absl::Status Upload::Append(std::string_view chunk) {
  if (chunk.empty()) return absl::OkStatus();
  return Append(std::ssize(chunk), [&](engine::Lane& lane, char* destination) {
    return lane.Upload(destination, chunk.data(), std::ssize(chunk));
  });
}

absl::Status Upload::Append(const engine::ExternalRange& chunk) {
  if (chunk.length == 0) return absl::OkStatus();
  return Append(chunk.length, [&](engine::Lane& lane, char* destination) {
    return chunk.memory->Read(lane, chunk.offset, chunk.length, destination);
  });
}

absl::Status Upload::Append(int64_t bytes, Copier copy) {
  const int64_t total = tensor_.spec.bytes();
  if (bytes > total - received_) return CheckByteCount(tensor_.spec, received_ + bytes);
  const engine::Demand demand = {.large = bytes >= engine::Lane::kBytesPerPhase,
                                 .admitted = tensor_.buffer != nullptr,
                                 .connection = connection_};
  TD_RETURN_IF_ERROR(OnLane(*device_, interrupt_, demand, [&](engine::Lane& lane) -> absl::Status {
    if (tensor_.buffer == nullptr) {
      // Mark the bytes as unfilled before allocating them, so that small requests can borrow from
      // them at once.
      SetUnfilled(total - bytes);
      TD_ASSIGN_OR_RETURN(tensor_.buffer, lane.Allocate(total));
    }
    return copy(lane, static_cast<char*>(tensor_.buffer.get()) + received_);
  }));
  received_ += bytes;
  SetUnfilled(total - received_);
  return absl::OkStatus();
}

void Upload::SetUnfilled(int64_t bytes) {
  device_->budget().AddUnfilled(bytes);
  unfilled_ = {&device_->budget(), Forget{bytes}};
}

absl::StatusOr<engine::TensorRef> Upload::Finish() && {
  TD_RETURN_IF_ERROR(CheckByteCount(tensor_.spec, received_));
  if (tensor_.buffer == nullptr) {
    TD_RETURN_IF_ERROR(
        Append(0, [](engine::Lane& /*lane*/, char* /*data*/) { return absl::OkStatus(); }));
  }
  TD_RETURN_IF_ERROR(device_->budget().CheckRepaid());
  return std::make_shared<const engine::DeviceTensor>(std::move(tensor_));
}

absl::Status ReadStored(engine::Device& device, const engine::DeviceTensor& tensor, int64_t offset,
                        std::span<char> destination, const engine::Interrupt& interrupt,
                        const engine::Demand& demand) {
  return OnLane(device, interrupt, demand, [&](engine::Lane& lane) {
    return lane.Transfer(destination.data(),
                         {static_cast<const char*>(tensor.buffer.get()) + offset,
                          static_cast<int64_t>(destination.size())});
  });
}

}  // namespace tensord::server
