#pragma once

#include <cstdlib>
#include <iostream>
#include <map>
#include <mutex>

#include "tensord/engine/device/lane.h"

namespace tensord::test {

// Wraps a lane. Every allocation is poisoned, and has guard bytes that are checked when it is
// freed. A broken guard ends the process.
class GuardedLane final : public engine::Lane, private engine::Memory {
 public:
  GuardedLane(engine::Budget& budget, Lane& inner) : Memory(budget), inner_(inner) {
    // Results are not staged, since that memory has no guards.
    staging().uploads = inner.staging().uploads;
  }

  kernels::Backend backend() const override { return inner_.backend(); }
  CUstream_st* stream() override { return inner_.stream(); }
  absl::Status Enqueue(const kernels::KernelLaunch& launch) override {
    return inner_.Enqueue(launch);
  }
  absl::StatusOr<cublasContext*> Blas() override { return inner_.Blas(); }
  void* zeroed() override { return inner_.zeroed(); }
  kernels::PhaseReport& report() override { return inner_.report(); }
  engine::Memory& memory() override { return *this; }
  absl::Status Launch(const engine::Kernel& kernel) override {
    return inner_.Launch([&](kernels::Context& /*inner*/) { return kernel(*this); });
  }
  absl::Status Wait() override { return inner_.Wait(); }
  void Recover() override { inner_.Recover(); }
  absl::Status Upload(void* destination, const void* source, int64_t bytes) override {
    return inner_.Upload(destination, source, bytes);
  }
  absl::Status Transfer(void* destination, const engine::ByteRows& source) override {
    return inner_.Transfer(destination, source);
  }

 private:
  static constexpr char kPoison = '\x7B';  // A huge float and a huge index.

  absl::StatusOr<void*> AllocateRaw(int64_t bytes) override {
    TD_ASSIGN_OR_RETURN(kernels::Buffer buffer, inner_.Allocate(bytes + 2 * kAlignment));
    const std::string poison(bytes + 2 * kAlignment, kPoison);
    TD_RETURN_IF_ERROR(inner_.Upload(buffer.get(), poison.data(), std::ssize(poison)));
    void* data = static_cast<char*>(buffer.get()) + kAlignment;
    const std::lock_guard lock(mutex_);
    buffers_[data] = std::move(buffer);
    return data;
  }

  void FreeRaw(void* data, int64_t /*bytes*/) override {
    const std::lock_guard lock(mutex_);
    const kernels::Buffer buffer = std::move(buffers_.extract(data).mapped());
    std::string guards(2 * kAlignment, '\0');
    absl::Status status = inner_.Transfer(
        guards.data(), {buffer.get(), kAlignment, 2, buffer.get_deleter().bytes - kAlignment});
    status.Update(inner_.Wait());
    if (guards.find_first_not_of(kPoison) != std::string::npos) {
      status.Update(absl::InternalError("a write outside a buffer"));
    }
    if (status.ok()) return;
    std::cerr << status << "\n";
    std::abort();
  }

  Lane& inner_;
  std::mutex mutex_;
  std::map<void*, kernels::Buffer> buffers_;
};

}  // namespace tensord::test
