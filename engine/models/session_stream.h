#pragma once

#include "tensord/engine/device/device.h"

namespace tensord::engine {

// Where a session's work goes: a CUDA stream of its own, or on the CPU the calling thread.
class SessionStream {
 public:
  static absl::StatusOr<SessionStream> Open(Device& device);

  // Null on the CPU.
  CUstream_st* get() const { return stream_.get(); }

  // Of the device's memory. The caller counts it in the budget.
  absl::StatusOr<std::shared_ptr<void>> Allocate(int64_t bytes) const;
  // Queues a copy. Each side is host or device memory.
  absl::Status Copy(void* to, const void* from, int64_t bytes) const;
  absl::Status Wait() const;

 private:
  std::shared_ptr<CUstream_st> stream_;
};

}  // namespace tensord::engine
