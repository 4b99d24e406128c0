#include "tensord/server/device/device.h"

#include <absl/strings/numbers.h>
#include <absl/strings/strip.h>

#include "tensord/kernels/device_loss.h"

namespace tensord::server {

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
      absl::NotFoundError("this build has no CUDA back end");
  if constexpr (kernels::kCudaBuilt) gpu = OpenCudaDevice(ordinal, options);
  if (gpu.ok()) return gpu;
  const std::string context = absl::StrCat("device ", choice);
  if (!absl::IsNotFound(gpu.status()) && !absl::IsUnavailable(gpu.status())) {
    return InContext(context, gpu.status());
  }
  if (choice != "auto") {
    return absl::UnavailableError(
        absl::StrCat(context, ": no usable GPU: ", gpu.status().message()));
  }
  std::unique_ptr<Device> cpu = OpenCpuDevice(options.memory_limit);
  cpu->why_no_gpu = gpu.status();
  kernels::device_loss = nullptr;  // A GPU that failed its first kernel is no longer ours.
  return cpu;
}

}  // namespace tensord::server
