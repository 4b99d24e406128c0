#pragma once

#include <condition_variable>
#include <mutex>
#include <optional>

#include "tensord/server/device/lane.h"

namespace tensord::server {

// A CPU or a GPU: its memory budget and its lanes. Thread-safe.
class Device {
 public:
  struct LaneReturner {
    Device* device;
    void operator()(Lane* lane) const;
  };
  // Wait for the lane, or recover it, before this ends.
  using Lease = std::unique_ptr<Lane, LaneReturner>;

  Device(std::string name, int64_t memory_limit) : name_(std::move(name)), budget_(memory_limit) {}

  // Only before the first lease.
  void AddLane(std::unique_ptr<Lane> lane);

  // Waits for a free lane. `interrupt` must outlive the lease.
  absl::StatusOr<Lease> Acquire(const Interrupt& interrupt);

  // "cpu" or "cuda".
  const char* backend() const;
  const std::string& name() const { return name_; }
  Budget& budget() { return budget_; }

 private:
  const std::string name_;
  Budget budget_;
  std::vector<std::unique_ptr<Lane>> lanes_;
  std::mutex mutex_;
  std::condition_variable returned_;
  std::vector<Lane*> idle_;  // The last one returned, with the warmest memory, goes out first.
};

struct DeviceOptions {
  // Default: 90% of a GPU's free memory, or half of the host's.
  std::optional<int64_t> memory_limit;
  // Whether repeated programs may replay as CUDA graphs.
  bool graphs = true;
};

// `choice` is auto, cpu, cuda or cuda:N. Only auto falls back to the CPU.
absl::StatusOr<std::unique_ptr<Device>> OpenDevice(const std::string& choice,
                                                   const DeviceOptions& options = {});

std::unique_ptr<Device> OpenCpuDevice(std::optional<int64_t> memory_limit);
absl::StatusOr<std::unique_ptr<Device>> OpenCudaDevice(int ordinal, const DeviceOptions& options);

}  // namespace tensord::server
