// Lanes for running in a caller's own process, where there is no queue and no memory limit.
#pragma once

#include <absl/functional/function_ref.h>

#include "tensord/engine/device/lane.h"

namespace tensord::engine {

using LaneWork = absl::FunctionRef<absl::Status(Lane& lane)>;

// Calls `work` with a lane that computes on the calling thread and oneTBB's. Thread-safe.
absl::Status OnCallerThread(LaneWork work);

// Calls `work` with a lane that queues on a stream of the caller's. The work may still be under way
// on that stream afterwards. The thread's current GPU is left as it was. Thread-safe.
absl::Status OnCallerStream(int ordinal, CUstream_st* stream, LaneWork work);

// Memory for a result that no stream owns. Freeing it waits for all work on that GPU.
absl::StatusOr<std::shared_ptr<void>> AllocateOnGpu(int ordinal, int64_t bytes);

}  // namespace tensord::engine
