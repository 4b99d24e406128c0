#pragma once

#include "tensord/engine/exec/outcome.h"
#include "tensord/engine/exec/placement.h"

namespace tensord::engine {

// Copies a finished program's fetched outputs to the host or to their windows, and waits for the
// copies. After a failure, `outcome` must outlive the lane's work.
absl::Status FetchOutputs(Lane& lane, const Program& program, const Placement& placement,
                          Outcome& outcome);

// Counts the host memory that fetching a tensor will take.
absl::Status HoldAnswer(const Program& program, const TensorSpec& spec);

}  // namespace tensord::engine
