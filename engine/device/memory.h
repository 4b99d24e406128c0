#pragma once

#include "tensord/engine/device/budget.h"
#include "tensord/kernels/context.h"

namespace tensord::engine {

// Gives out a device's memory, and counts it in a budget. It must outlive its buffers. Thread-safe.
class Memory : private kernels::Allocator {
 public:
  explicit Memory(Budget& budget) : budget_(budget) {}

  absl::StatusOr<kernels::Buffer> Take(int64_t bytes);

 protected:
  // `bytes` is at least 1. The result is aligned to Context::kAlignment.
  virtual absl::StatusOr<void*> AllocateRaw(int64_t bytes) = 0;
  virtual void FreeRaw(void* data, int64_t bytes) = 0;

 private:
  void Free(void* data, int64_t bytes) final;

  Budget& budget_;
};

class HostMemory : public Memory {
 public:
  using Memory::Memory;

 protected:
  absl::StatusOr<void*> AllocateRaw(int64_t bytes) override;
  void FreeRaw(void* data, int64_t bytes) override;
};

// The bytes that a buffer of this size is charged to a budget.
inline int64_t AlignedBytes(int64_t bytes) {
  return kernels::RoundUp(bytes, kernels::Context::kAlignment);
}

}  // namespace tensord::engine
