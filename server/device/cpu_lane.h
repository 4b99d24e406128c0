#pragma once

#include "tensord/server/device/lane.h"

namespace tensord::server {

// Does all work at once, on the calling thread and oneTBB's.
class CpuLane : public Lane {
 public:
  using Lane::Lane;

  kernels::Backend backend() const override { return kernels::Backend::kCpu; }
  CUstream_st* stream() override { return nullptr; }
  void* zeroed() override { return nullptr; }
  kernels::StepReport& report() override { return report_; }

  absl::Status Upload(void* destination, const void* source, int64_t bytes) override;
  absl::Status Transfer(void* destination, const Runs& source) override;
  absl::Status Wait() override { return absl::OkStatus(); }

 protected:
  absl::StatusOr<void*> AllocateRaw(int64_t bytes) override;
  void FreeRaw(void* data, int64_t bytes) override;

 private:
  kernels::StepReport report_{};
};

}  // namespace tensord::server
