#include "tensord/server/device/device.h"

#include <absl/strings/numbers.h>
#include <absl/strings/strip.h>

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
      absl::UnavailableError("this build has no CUDA back end");
  if constexpr (kernels::kCudaBuilt) gpu = OpenCudaDevice(ordinal, options);
  if (choice == "auto" && absl::IsUnavailable(gpu.status()))
    return OpenCpuDevice(options.memory_limit);
  if (!gpu.ok()) return InContext(absl::StrCat("device ", choice), gpu.status());
  return gpu;
}

}  // namespace tensord::server
