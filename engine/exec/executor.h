#pragma once

#include "tensord/engine/exec/outcome.h"
#include "tensord/engine/exec/program.h"

namespace tensord::engine {

// Runs a planned program, once, on a lane that the caller holds. It publishes nothing: what is to
// be stored is in the outcome. It leaves the lane idle, unless the program allows otherwise, and
// always after a failure or an interrupt.
absl::StatusOr<Outcome> Execute(Lane& lane, Program& program);

}  // namespace tensord::engine
