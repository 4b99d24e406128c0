// Runs programs on a device that many requests share: each waits for a lane, runs, and publishes.
#pragma once

#include "tensord/engine/device/device.h"
#include "tensord/engine/exec/executor.h"

namespace tensord::engine {

// What a program asks of the queue for lanes.
Demand DemandOf(const Program& program, kernels::Backend backend);

// Publishes all the program's stored outputs at once, or after a failure none. Thread-safe.
absl::StatusOr<Outcome> QueueAndExecute(Device& device, Program& program,
                                        const Interrupt& interrupt, const Demand& demand);
// The same, once it has a lane.
absl::StatusOr<Outcome> ExecuteAndPublish(Lease lane, Program& program, const Interrupt& interrupt);

// The error for a request that was running when the GPU was lost, and so may be the cause. A
// stateless request gets ABORTED, so that clients do not retry it on another replica.
absl::Status LostWhileRunning(const Origin& origin);

}  // namespace tensord::engine
