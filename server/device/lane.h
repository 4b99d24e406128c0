#pragma once

#include <functional>
#include <span>

#include <absl/functional/function_ref.h>

#include "tensord/kernels/context.h"
#include "tensord/server/device/budget.h"
#include "tensord/server/device/interrupt.h"

namespace tensord::server {

using Kernel = std::function<absl::Status(kernels::Context&)>;

// `count` runs of `bytes` bytes, `stride` apart.
struct Runs {
  const void* first = nullptr;
  int64_t bytes = 0;
  int64_t count = 1;
  int64_t stride = 0;
};

// Packs runs that the host can read.
void CopyRuns(void* destination, const Runs& source);

// A queue of work on a device, which one request uses at a time. Queued work runs in order, and is
// complete only after Wait(). A buffer may outlive the lease, but not the lane.
class Lane : public kernels::Context, private kernels::Allocator {
 public:
  // The most that replayed work may allocate in all.
  static constexpr int64_t kReplayBytes = 16 << 20;
  // A longer copy on the host is made in parts, with a look at the interrupt between them.
  static constexpr int64_t kBytesPerStep = 32 << 20;

  explicit Lane(Budget& budget) : budget_(budget) {}

  absl::StatusOr<kernels::Buffer> Allocate(int64_t bytes) final;
  absl::Status CheckInterrupt() const final;
  absl::Status FinishStep() final;

  // `kernel` must stay alive until Wait().
  virtual absl::Status Launch(const Kernel& kernel) { return kernel(*this); }
  // Queues a copy that packs `source`. Each side is host or device memory, and must stay as it is
  // until Wait().
  virtual absl::Status Transfer(void* destination, const Runs& source) = 0;
  // Fills `part`, which is host memory, with a source's bytes from `offset` on. Thread-safe.
  using Reader = absl::FunctionRef<absl::Status(int64_t offset, std::span<char> part)>;
  // Uploads what `read` gives, with no copy on the host but the one that `read` makes. Each part
  // is on its way while the next is read. `destination` must not be in use by queued work.
  absl::Status Fill(void* destination, int64_t bytes, Reader read);
  virtual absl::Status Wait() = 0;
  // Waits, and undoes whatever work that stopped half-way has left in the lane.
  virtual void Recover() { Wait().IgnoreError(); }

  virtual bool can_replay() const { return false; }
  // Device memory that is the same for every request, as replayed work needs for its inputs and
  // results. It may be empty.
  virtual std::span<char> FixedMemory() { return {}; }
  // Queues the work of `launch`, which an equal key promises to be the same, and which frees all
  // that it allocates and nothing else. The lane may call it twice, or replay a recording in its
  // place. Returns whether a recording ran.
  virtual absl::StatusOr<bool> Repeat(const std::string& /*key*/,
                                      absl::FunctionRef<absl::Status()> launch) {
    TD_RETURN_IF_ERROR(launch());
    return false;
  }

  // Host memory that kernels can write, so that small results need no copy. It may be empty.
  virtual std::span<char> staging() { return {}; }
  // Pinned memory for Fill(). Empty if the host can write to the device's memory.
  virtual std::span<char> upload_staging() { return {}; }

  // Starts a request's use of the idle lane. Called on the thread that leased it.
  virtual void Begin(const Interrupt& interrupt) {
    interrupt_ = &interrupt;
    staged_bytes_ = 0;
  }

 protected:
  virtual absl::StatusOr<void*> AllocateRaw(int64_t bytes) = 0;
  virtual void FreeRaw(void* data, int64_t bytes) = 0;

 private:
  void Free(void* data, int64_t bytes) final;

  Budget& budget_;
  const Interrupt* interrupt_ = nullptr;
  int64_t staged_bytes_ = 0;  // Of upload_staging(), which queued copies may still read.
};

}  // namespace tensord::server
