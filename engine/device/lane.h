#pragma once

#include <cstring>
#include <functional>
#include <span>

#include "tensord/engine/device/interrupt.h"
#include "tensord/engine/device/memory.h"

namespace tensord::engine {

class Replayer;

using Kernel = std::function<absl::Status(kernels::Context&)>;

// `count` rows of `bytes` bytes, which start `stride` bytes apart.
struct ByteRows {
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
  // A longer copy on the host is made in parts, with a look at the interrupt between them.
  static constexpr int64_t kBytesPerPhase = 32 << 20;

  // Starts a request's use of the lane. `interrupt` must outlive that use.
  virtual void Begin(const Interrupt& interrupt) { interrupt_ = &interrupt; }

  // Work for the host, which the lane may do once while it waits for the device. It lasts until the
  // next Begin().
  virtual void OfferIdleWork(const std::function<void()>& /*work*/) {}

  // Between two requests. The device starts urgent work before what other lanes have queued.
  virtual void SetUrgent(bool /*urgent*/) {}

  // `kernel` must stay alive until Wait().
  virtual absl::Status Launch(const Kernel& kernel) { return kernel(*this); }
  // Queues a copy that packs `source`. Each side is host or device memory, and must stay as it is
  // until Wait().
  virtual absl::Status Transfer(void* destination, const ByteRows& source) = 0;
  virtual absl::Status Wait() = 0;
  // Waits, and undoes whatever work that stopped half-way has left in the lane.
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
