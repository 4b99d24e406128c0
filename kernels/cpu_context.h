#pragma once

#include <cstdlib>
#include <cstring>

#include "tensord/kernels/context.h"

namespace tensord::kernels {

// For running kernels on host memory in your own process, one call at a time.
class CpuContext final : public Context, private Allocator {
 public:
  Backend backend() const override { return Backend::kCpu; }
  CUstream_st* stream() override { return nullptr; }
  void* zeroed() override { return nullptr; }
  PhaseReport& report() override { return *report_; }
  absl::Status CheckInterrupt() const override { return absl::OkStatus(); }
  absl::Status FinishStep() override { return absl::OkStatus(); }

  absl::StatusOr<Buffer> Allocate(int64_t bytes) override {
    void* data = std::aligned_alloc(kAlignment, RoundUp(bytes + 1, kAlignment));
    if (data == nullptr) return absl::ResourceExhaustedError("the host is out of memory");
    return Buffer(data, {this, bytes});
  }

  absl::Status Upload(void* destination, const void* source, int64_t bytes) override {
    if (bytes > 0) std::memcpy(destination, source, bytes);
    return absl::OkStatus();
  }

 private:
  void Free(void* data, int64_t /*bytes*/) override { std::free(data); }

  const std::unique_ptr<PhaseReport> report_ = std::make_unique<PhaseReport>();
};

}  // namespace tensord::kernels
