#pragma once

#include "tensord/engine/exec/outcome.h"
#include "tensord/engine/exec/program.h"

namespace tensord::engine {

// Runs a planned program once, on a lane that the caller holds. Tensors to be stored are returned
// in the outcome, not published. The lane is idle afterwards, unless the program succeeds and has
// `may_leave_queued` set.
absl::StatusOr<Outcome> Execute(Lane& lane, Program& program);

}  // namespace tensord::engine
