#pragma once

#include <cstring>
#include <functional>
#include <span>
#include <string>

#include "tensord/engine/device/interrupt.h"
#include "tensord/engine/device/memory.h"

namespace tensord::engine {

class Replayer;

using Kernel = std::function<absl::Status(kernels::Context&)>;

// `count` rows of `bytes` bytes, which start `stride` bytes apart.
struct ByteRows {
  bool has_gaps() const { return count > 1 && bytes != stride; }

  const void* first = nullptr;
  int64_t bytes = 0;
  int64_t count = 1;
  int64_t stride = 0;
};

// Copies rows in host memory to `destination`, with no gaps between them.
inline void PackRows(void* destination, const ByteRows& source) {
  for (int64_t i = 0; i < source.count && source.bytes > 0; ++i) {
    std::memcpy(static_cast<char*>(destination) + i * source.bytes,
                static_cast<const char*>(source.first) + i * source.stride, source.bytes);
  }
}

// The same, into a new string. Rows without gaps are one long copy into memory that was not cleared
// first, which takes half the time.
inline std::string PackedRows(const ByteRows& source) {
  const auto total = static_cast<size_t>(source.bytes * source.count);
  if (total > 0 && !source.has_gaps()) return {static_cast<const char*>(source.first), total};
  std::string packed(total, '\0');
  PackRows(packed.data(), source);
  return packed;
}

// A lane's pinned host memory. Both parts are empty if the host can reach the device's own memory.
struct Staging {
  std::span<char> results;   // Kernels write small results here, which spares a copy.
  std::span<char> uploads;   // For UploadFrom().
  int64_t uploads_used = 0;  // Queued copies may still read this much of `uploads`.
};

// A queue of work on a device, which one request uses at a time. On a GPU it is a CUDA stream.
// Queued work runs in order, and is complete only after Wait().
class Lane : public kernels::Context {
 public:
  // Longer host copies are split into parts of this size, with an interrupt check between parts.
  static constexpr int64_t kBytesPerPhase = 32 << 20;

  // Starts a request's use of the lane. `interrupt` must outlive that use.
  virtual void Begin(const Interrupt& interrupt) { interrupt_ = &interrupt; }

  // Offers host work that the lane may run, at most once, while it waits for the device. The offer
  // stands until the next Begin().
  virtual void OfferIdleWork(const std::function<void()>& /*work*/) {}

  // Call only between requests. The device starts urgent work ahead of other lanes' queued work.
  virtual void SetUrgent(bool /*urgent*/) {}

  // `kernel` must stay alive until Wait().
  virtual absl::Status Launch(const Kernel& kernel) { return kernel(*this); }
  // Queues a copy of the rows of `source` to `destination`, without gaps. Each side may be host or
  // device memory, and must not be changed or freed until Wait().
  virtual absl::Status Transfer(void* destination, const ByteRows& source) = 0;
  virtual absl::Status Wait() = 0;
  // Waits, then resets any state that failed or interrupted work has left in the lane.
  virtual void Recover() { Wait().IgnoreError(); }

  // Its buffers are freed in order with the lane's work. They may outlive a request.
  virtual Memory& memory() = 0;
  virtual Staging& staging() { return no_staging_; }
  // Null if the lane cannot replay work.
  virtual Replayer* replayer() { return nullptr; }

  absl::StatusOr<kernels::Buffer> Allocate(int64_t bytes) final { return memory().Take(bytes); }
  absl::Status CheckInterrupt() const final {
    return interrupt_ != nullptr ? Check(*interrupt_) : absl::OkStatus();
  }
  absl::Status FinishStep() final {
    TD_RETURN_IF_ERROR(Wait());
    return CheckInterrupt();
  }

 private:
  const Interrupt* interrupt_ = nullptr;
  Staging no_staging_;
};

}  // namespace tensord::engine
