#include "tensord/server/state/stored_programs.h"

namespace tensord::server {

absl::Status PlanOnStore(Store& store, const engine::Scope& scope,
                         const engine::RequestContext& context, std::span<const engine::Step> steps,
                         engine::Program& program, Versions if_versions) {
  // Check the versions before the inputs are bound. Versions are never reused, so if they still
  // match when the outputs are stored, they matched throughout.
  TD_RETURN_IF_ERROR(store.CheckVersions(if_versions));
  TD_RETURN_IF_ERROR(PlanProgram(Store::Snapshot(store), scope, context, steps, program));
  if (!program.stores()) {
    if (if_versions.empty()) return absl::OkStatus();
    return Invalid(
        "if_versions: expected a program that stores an output, got one that stores none");
  }
  program.publish = [&store, versions = std::move(if_versions), from = context.origin.connection](
                        engine::NamedTensors tensors,
                        const engine::Interrupt& interrupt) -> absl::StatusOr<int64_t> {
    TD_ASSIGN_OR_RETURN(
        const Bindings bound,
        store.Publish(std::move(tensors), {}, {versions, interrupt, {.connection = from}}));
    return bound.begin()->second.version;
  };
  return absl::OkStatus();
}

absl::StatusOr<engine::Outcome> Execute(engine::Device& device, Store& store,
                                        std::span<const engine::Step> steps,
                                        const engine::Interrupt& interrupt,
                                        const engine::Scope& scope,
                                        const engine::RequestContext& context) {
  engine::Program program;
  TD_RETURN_IF_ERROR(PlanOnStore(store, scope, context, steps, program));
  return QueueAndExecute(device, program, interrupt, DemandOf(program, device.lanes().backend()));
}

}  // namespace tensord::server
