#pragma once

#include <chrono>

#include "tensord/server/device/device.h"
#include "tensord/server/runtime/program.h"

namespace tensord::server {

struct Fetched {
  std::string name;
  HostTensor tensor;  // Padded rows are cut to the longest count.
};

struct Outcome {
  // Null if nothing was fetched under that name.
  HostTensor* Find(std::string_view name);

  std::vector<Fetched> fetched;
  std::vector<NamedSpec> written;  // To windows, and cut in the same way.
  std::vector<NamedSpec> stored;
  int64_t stored_version = 0;
  int replayed_steps = 0;
  int batched_requests = 1;
  std::chrono::nanoseconds queue_time{};
  std::chrono::nanoseconds copy_time{};
  std::chrono::nanoseconds fetch_time{};  // The part of copy_time that is after the compute.
  std::chrono::nanoseconds compute_time{};
};

// Runs the steps on one lane, then publishes all their stored outputs at once. After a failure or
// an interrupt nothing is published and no work is left on the device. Thread-safe.
absl::StatusOr<Outcome> Execute(Device& device, Store& store, std::span<const Step> steps,
                                const Interrupt& interrupt = {}, const Scope& scope = {},
                                const Links& links = {});

// The same from later points on. A planned program runs once.
Demand DemandOf(const Program& program, kernels::Backend backend);
absl::StatusOr<Outcome> Execute(Device& device, Store& store, Program& program,
                                const Interrupt& interrupt, const Demand& demand);
absl::StatusOr<Outcome> ExecuteOn(Lease lane, Store& store, Program& program,
                                  const Interrupt& interrupt);
// Counts the host memory that fetching a tensor will take.
absl::Status HoldAnswer(const Program& program, const TensorSpec& spec);
// For a request that was running when the GPU was lost, and so may be the cause. A caller that
// would repeat it on the next replica gets an error that no client repeats.
absl::Status LostWhileRunning(const Origin& origin);
// Publishes nothing, and leaves the lane idle.
absl::StatusOr<Outcome> RunOnLane(Lane& lane, Program& program);

}  // namespace tensord::server
