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

// For a request that was running when the GPU was lost, and so may be the cause. A caller that
// would repeat it on the next replica gets an error that no client repeats.
absl::Status LostWhileRunning(const Origin& origin);

}  // namespace tensord::engine
