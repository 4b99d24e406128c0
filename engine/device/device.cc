#include "tensord/engine/device/device.h"

#include <absl/strings/numbers.h>
#include <absl/strings/strip.h>
#include <tbb/global_control.h>

#include "tensord/core/host.h"
#include "tensord/engine/device/cpu_lane.h"
#include "tensord/kernels/device_loss.h"

namespace tensord::engine {

std::unique_ptr<Device> OpenCpuDevice(std::optional<int64_t> memory_limit) {
  const size_t threads =
      tbb::global_control::active_value(tbb::global_control::max_allowed_parallelism);
  auto device = std::make_unique<Device>(
      absl::StrCat("CPU, ", threads, threads == 1 ? " thread" : " threads"),
      memory_limit.value_or(HostMemoryBytes() / 2));
  // More lanes than threads, so that long requests leave room for short ones.
  for (size_t i = 0; i < threads + 4; ++i) {
    device->lanes().Add(std::make_unique<CpuLane>(device->budget()));
  }
  return device;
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
  kernels::device_loss = nullptr;  // Forget a GPU that failed its test kernel.
  return cpu;
}

}  // namespace tensord::engine
