#pragma once

#include <optional>

#include "tensord/engine/device/lane_pool.h"
#include "tensord/engine/device/mapper.h"

namespace tensord::engine {

// A CPU or a GPU: its memory budget and its lanes. Thread-safe.
class Device {
 public:
  Device(std::string name, int64_t memory_limit, std::unique_ptr<Mapper> mapper = nullptr)
      : name_(std::move(name)), budget_(memory_limit), mapper_(std::move(mapper)) {}

  // "cpu" or "cuda".
  const char* backend() const {
    return lanes_.backend() == kernels::Backend::kCuda ? "cuda" : "cpu";
  }
  const std::string& name() const { return name_; }
  Budget& budget() { return budget_; }
  LanePool& lanes() { return lanes_; }
  // Null on the CPU.
  Mapper* mapper() const { return mapper_.get(); }

  int ordinal = 0;  // Of a GPU.
  // Why `auto` chose the CPU. It is NOT_FOUND if the host seems to have no NVIDIA GPU at all.
  absl::Status why_no_gpu;

 private:
  const std::string name_;
  Budget budget_;
  const std::unique_ptr<Mapper> mapper_;
  LanePool lanes_;
};

struct DeviceOptions {
  // Default: 90% of a GPU's free memory, or half of the host's.
  std::optional<int64_t> memory_limit;
  // Whether an op's kernels may start as one CUDA graph.
  bool graphs = true;
  // Whether a recurring sequence of steps may be recorded and replayed. Requires `graphs`.
  bool replay = true;
  // Whether to take a GPU's memory from a stream-ordered pool, if it has those.
  bool memory_pool = true;
};

// `choice` is auto, cpu, cuda or cuda:N. Only auto falls back to the CPU.
absl::StatusOr<std::unique_ptr<Device>> OpenDevice(const std::string& choice,
                                                   const DeviceOptions& options = {});

std::unique_ptr<Device> OpenCpuDevice(std::optional<int64_t> memory_limit);
// NOT_FOUND if there is no GPU, and UNAVAILABLE if there is one that this build cannot use.
absl::StatusOr<std::unique_ptr<Device>> OpenCudaDevice(int ordinal, const DeviceOptions& options);

}  // namespace tensord::engine
