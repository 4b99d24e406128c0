#pragma once

#include "tensord/engine/exec/outcome.h"
#include "tensord/engine/exec/placement.h"

namespace tensord::engine {

// Brings the fetched outputs of a program that has run to the host or to their windows, and waits
// for that. After a failure, `outcome` must outlive the lane's work.
absl::Status FetchOutputs(Lane& lane, const Program& program, const Placement& placement,
                          Outcome& outcome);

// Counts the host memory that fetching a tensor will take.
absl::Status HoldAnswer(const Program& program, const TensorSpec& spec);

}  // namespace tensord::engine
