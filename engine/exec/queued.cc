#include "tensord/engine/exec/queued.h"

#include "tensord/engine/exec/stopwatch.h"
#include "tensord/kernels/device_loss.h"

namespace tensord::engine {

Demand DemandOf(const Program& program, kernels::Backend backend) {
  constexpr double kLargeBytes = 16 << 20;
  constexpr double kLargeNanoseconds = 16e6;
  double bytes = 0;
  Work work = program.work;
  const auto add = [&](const TensorSpec& spec) {
    bytes += static_cast<double>(spec.bytes());
    work.parallel += 4 * static_cast<double>(spec.elements());
  };
  const Network* network = nullptr;
  for (const PlannedStep& step : program.steps) {
    if (step.network != nullptr) network = step.network.get();
    for (const PlannedStep::Use& use : step.inputs) add(use.value->view.spec);
    for (const Output* output : step.outputs) {
      if (!output->unwanted()) add(output->view.spec);
    }
  }
  const double nanoseconds = backend == kernels::Backend::kCuda
                                 ? work.parallel / 256 + work.serial / 16
                                 : work.parallel + work.serial;
  Demand demand = {
      .large = bytes >= kLargeBytes || nanoseconds + work.measured >= kLargeNanoseconds,
      .held_bytes = program.message_bytes,
      .connection = program.origin.connection};
  if (network != nullptr && backend == kernels::Backend::kCuda) {
    // Enough for some batches to be decoded while others are in the model. More would only make
    // each batch shorter.
    constexpr int kBatchesAtOnce = 4;
    demand.large = true;
    demand.shared = network;
    demand.shared_slots = kBatchesAtOnce;
  }
  return demand;
}

absl::StatusOr<Outcome> QueueAndExecute(Device& device, Program& program,
                                        const Interrupt& interrupt, const Demand& demand) {
  Stopwatch stopwatch;
  TD_ASSIGN_OR_RETURN(Lease lane, device.lanes().Acquire(interrupt, demand));
  const std::chrono::nanoseconds waited = stopwatch.Lap();
  TD_ASSIGN_OR_RETURN(Outcome outcome, ExecuteAndPublish(std::move(lane), program, interrupt));
  outcome.queue_time = waited;
  return outcome;
}

absl::StatusOr<Outcome> ExecuteAndPublish(Lease lane, Program& program,
                                          const Interrupt& interrupt) {
  TD_RETURN_IF_ERROR(kernels::DeviceHealth());
  absl::StatusOr<Outcome> outcome = Execute(*lane, program);
  if (!outcome.ok() && !kernels::DeviceHealth().ok()) return LostWhileRunning(program.origin);
  lane.reset();
  if (!outcome.ok() || outcome->to_store.empty()) return outcome;
  outcome->stored.reserve(outcome->to_store.size());
  for (const auto& [name, tensor] : outcome->to_store) {
    outcome->stored.push_back({name, tensor->spec});
  }
  TD_ASSIGN_OR_RETURN(outcome->stored_version,
                      program.publish(std::exchange(outcome->to_store, {}), interrupt));
  return outcome;
}

absl::Status LostWhileRunning(const Origin& origin) {
  absl::Status loss = kernels::DeviceHealth();
  if (!origin.stateless) return loss;
  return absl::AbortedError(absl::StrCat(
      loss.message(), "; this request was running, and may be the cause, so it is not repeated"));
}

}  // namespace tensord::engine
