#pragma once

#include "tensord/engine/device/lane.h"

namespace tensord::engine {

// A lane that does its work synchronously, on the calling thread and oneTBB's threads.
class CpuLane : public Lane {
 public:
  explicit CpuLane(Budget& budget) : memory_(budget) {}

  kernels::Backend backend() const override { return kernels::Backend::kCpu; }
  CUstream_st* stream() override { return nullptr; }
  void* zeroed() override { return nullptr; }
  kernels::PhaseReport& report() override { return report_; }
  Memory& memory() override { return memory_; }

  absl::Status Upload(void* destination, const void* source, int64_t bytes) override {
    return CpuLane::Transfer(destination, {source, bytes});
  }
  absl::Status Transfer(void* destination, const ByteRows& source) override {
    PackRows(destination, source);
    return absl::OkStatus();
  }
  absl::Status Wait() override { return absl::OkStatus(); }

 private:
  HostMemory memory_;
  kernels::PhaseReport report_{};
};

}  // namespace tensord::engine
