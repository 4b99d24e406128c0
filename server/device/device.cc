#include "tensord/server/device/device.h"

#include <absl/strings/numbers.h>
#include <absl/strings/strip.h>

namespace tensord::server {

void Device::LaneReturner::operator()(Lane* lane) const {
  {
    const std::lock_guard lock(device->mutex_);
    device->idle_.push_back(lane);
  }
  device->returned_.notify_one();
}

void Device::AddLane(std::unique_ptr<Lane> lane) {
  idle_.push_back(lane.get());
  lanes_.push_back(std::move(lane));
}

absl::StatusOr<Device::Lease> Device::Acquire(const Interrupt& interrupt) {
  std::unique_lock lock(mutex_);
  while (idle_.empty()) {
    returned_.wait_for(lock, std::chrono::milliseconds(5));
    if (idle_.empty() && interrupt) TD_RETURN_IF_ERROR(interrupt());
  }
  Lease lease(idle_.back(), {this});
  idle_.pop_back();
  lock.unlock();
  lease->Begin(interrupt);
  return lease;
}

const char* Device::backend() const {
  return lanes_.front()->backend() == kernels::Backend::kCuda ? "cuda" : "cpu";
}

absl::StatusOr<std::unique_ptr<Device>> OpenDevice(const std::string& choice,
                                                   const DeviceOptions& options) {
  if (choice == "cpu") return OpenCpuDevice(options.memory_limit);
  int ordinal = 0;
  absl::string_view rest = choice;
  if (choice != "auto" && choice != "cuda" &&
      !(absl::ConsumePrefix(&rest, "cuda:") && absl::SimpleAtoi(rest, &ordinal) && ordinal >= 0)) {
    return Invalid("device: expected auto, cpu, cuda or cuda:N, got ", Quoted(choice));
  }
  absl::StatusOr<std::unique_ptr<Device>> gpu =
      absl::UnavailableError("this build has no CUDA back end");
  if constexpr (kernels::kCudaBuilt) gpu = OpenCudaDevice(ordinal, options);
  if (choice == "auto" && absl::IsUnavailable(gpu.status()))
    return OpenCpuDevice(options.memory_limit);
  if (!gpu.ok()) return InContext(absl::StrCat("device ", choice), gpu.status());
  return gpu;
}

}  // namespace tensord::server
