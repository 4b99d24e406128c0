#include "tensord/engine/exec/program.h"

namespace tensord::engine {

absl::Status Program::InStep(size_t index, const absl::Status& status) const {
  if (status.ok()) return status;
  const std::string& name = steps[index].op.field->name();
  return InContext(steps.size() > 1 ? absl::StrCat("step ", index + 1, " (", name, ")") : name,
                   status);
}

absl::Status CheckStepCount(size_t steps) {
  if (steps > 0 && steps <= kernels::kMaxSteps) return absl::OkStatus();
  return Invalid("steps: expected from 1 to ", kernels::kMaxSteps, ", got ", steps);
}

}  // namespace tensord::engine
