#pragma once

#include "tensord/server/runtime/merge.h"

namespace tensord::server {

// Executes planned programs, and merges those that can share launches. It never waits for more to
// come: a request that gets a lane takes along those that are in the queue already. If a merged run
// fails, each of its requests runs alone. Thread-safe.
class Batcher {
 public:
  // A merged run has at most `max_images`.
  Batcher(Device& device, Store& store, int64_t max_images)
      : device_(device), store_(store), max_images_(max_images) {}

  absl::StatusOr<Outcome> Run(Program& program, const Interrupt& interrupt);

  // For one caller's independent programs, which may fetch `response_room` bytes in all.
  std::vector<absl::StatusOr<Outcome>> RunAll(std::span<Program* const> programs,
                                              const Interrupt& interrupt, int64_t response_room);

 private:
  struct Waiter;

  // Takes `first` off the list. With `gather`, also those that it will run for, which follow it.
  std::vector<Waiter*> Leave(Waiter& first, bool gather);
  void RunTogether(Lane& lane, std::span<Waiter* const> waiters);
  // None for a program that is to run alone.
  std::optional<MergeKey> KeyOf(const Program& program, const Demand& demand) const;

  kernels::Backend backend() const { return device_.lanes().backend(); }

  Device& device_;
  Store& store_;
  const int64_t max_images_;
  std::mutex mutex_;
  std::list<Waiter*> waiting_;
};

}  // namespace tensord::server
