#pragma once

#include "tensord/core/mutex.h"
#include "tensord/engine/exec/batch.h"
#include "tensord/engine/exec/queued.h"

namespace tensord::engine {

// Executes planned programs, and batches those that can share launches. It never waits to fill a
// batch: a request that gets a lane also runs the compatible requests that are already queued. If a
// batch fails, each of its requests runs alone. Thread-safe.
class Batcher {
 public:
  // A batch has at most `max_items`.
  Batcher(Device& device, int64_t max_items) : device_(device), max_items_(max_items) {}

  absl::StatusOr<Outcome> Run(Program& program, const Interrupt& interrupt);

  // For one caller's independent programs, which may fetch `response_room` bytes in all.
  std::vector<absl::StatusOr<Outcome>> RunAll(std::span<Program* const> programs,
                                              const Interrupt& interrupt, int64_t response_room);

 private:
  struct Waiter;

  // Removes `first` from `waiting_` and returns it. With `gather`, the result continues with the
  // waiters that join its batch, whose tickets are withdrawn.
  std::vector<Waiter*> Leave(Waiter& first, bool gather);
  void RunTogether(Lane& lane, std::span<Waiter* const> waiters);
  // None for a program that is to run alone.
  std::optional<BatchKey> KeyOf(const Program& program, const Demand& demand) const;

  kernels::Backend backend() const { return device_.lanes().backend(); }

  Device& device_;
  const int64_t max_items_;
  Mutex mutex_;
  std::list<Waiter*> waiting_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace tensord::engine
