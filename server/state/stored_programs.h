// Runs programs against the store: they read its tensors by name, and publish their outputs to it.
#pragma once

#include "tensord/engine/exec/planner.h"
#include "tensord/engine/exec/queued.h"
#include "tensord/server/state/store.h"

namespace tensord::server {

// The program's outputs will be stored only if the names in `if_versions` have those versions from
// now until then.
absl::Status PlanOnStore(Store& store, const engine::Scope& scope,
                         const engine::RequestContext& context, std::span<const engine::Step> steps,
                         engine::Program& program, Versions if_versions = {});

// Plans the steps, waits for a lane, and runs them alone.
absl::StatusOr<engine::Outcome> Execute(engine::Device& device, Store& store,
                                        std::span<const engine::Step> steps,
                                        const engine::Interrupt& interrupt = {},
                                        const engine::Scope& scope = {},
                                        const engine::RequestContext& context = {});

}  // namespace tensord::server
