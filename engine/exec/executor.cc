#include "tensord/engine/exec/executor.h"

#include <absl/cleanup/cleanup.h>

#include "tensord/engine/device/replayer.h"
#include "tensord/engine/exec/fetch.h"
#include "tensord/engine/exec/stopwatch.h"

namespace tensord::engine {
namespace {

// One program's time on a lane.
class Execution {
 public:
  Execution(Lane& lane, Program& program)
      : lane_(lane),
        program_(program),
        replayable_(lane.replayer() != nullptr ? ReplayableSteps::FindAll(program)
                                               : std::vector<ReplayableSteps>()),
        placement_(lane, program, replayable_) {}

  absl::Status Run(Outcome& outcome) {
    Stopwatch stopwatch;
    for (Input& input : program_.inputs) {
      TD_RETURN_IF_ERROR(program_.InStep(input.first_step, placement_.Load(input)));
    }
    outcome.copy_time = stopwatch.Lap();
    TD_RETURN_IF_ERROR(LaunchAll(outcome.replayed_steps));
    if (HostNeedsResults()) TD_RETURN_IF_ERROR(AwaitResults());
    outcome.compute_time = stopwatch.Lap();
    outcome.stage_times = program_.stage_times;
    for (Output& output : program_.outputs) {
      if (output.length_in_use) TD_RETURN_IF_ERROR(Shorten(output));
    }
    TD_RETURN_IF_ERROR(FetchOutputs(lane_, program_, placement_, outcome));
    outcome.fetch_time = stopwatch.Lap();
    outcome.copy_time += outcome.fetch_time;
    outcome.warnings = program_.warnings;
    for (const Output& output : program_.outputs) {
      if (!output.destination.store) continue;
      outcome.to_store.emplace_back(output.destination.name,
                                    std::make_shared<const DeviceTensor>(
                                        DeviceTensor{output.view.spec, placement_.Share(output)}));
    }
    return absl::OkStatus();
  }

 private:
  // Picks the values that a part of the work is to place and release.
  using Filter = absl::FunctionRef<bool(const Value&)>;

  static absl::Status Shorten(Output& output) {
    Shape shape = output.view.spec.shape();
    shape[0] = output.length_in_use.value_or(shape[0]);
    TD_ASSIGN_OR_RETURN(output.view.spec,
                        TensorSpec::Make(output.view.spec.dtype(), std::move(shape)));
    return absl::OkStatus();
  }

  absl::Status LaunchAll(int& replayed_steps) {
    const int count = static_cast<int>(program_.steps.size());
    std::fill_n(lane_.report().data_faults, count, kernels::DataFault{});
    auto next = replayable_.begin();
    for (int step = 0; step < count;) {
      if (next == replayable_.end() || next->begin() != step) {
        TD_RETURN_IF_ERROR(LaunchStep(step++, [](const Value& /*value*/) { return true; }));
        continue;
      }
      TD_ASSIGN_OR_RETURN(const bool replayed, Repeat(*next));
      if (replayed) replayed_steps += next->end() - step;
      step = (next++)->end();
    }
    return placement_.MoveLastingOutputs();
  }

  bool HostNeedsResults() const {
    const auto may_fault = [](const PlannedStep& step) { return step.fault_message != nullptr; };
    const auto is_read = [](const Output& output) {
      return output.destination.store ||
             (output.destination.fetch && (!output.in_caller_memory || output.counts != nullptr));
    };
    return !program_.may_leave_queued || std::ranges::any_of(program_.steps, may_fault) ||
           std::ranges::any_of(program_.outputs, is_read);
  }

  absl::Status AwaitResults() {
    TD_RETURN_IF_ERROR(lane_.Wait());
    for (const Input& input : program_.inputs) {
      TD_RETURN_IF_ERROR(program_.InStep(input.first_step, CheckStillThere(input)));
    }
    for (size_t step = 0; step < program_.steps.size(); ++step) {
      const kernels::DataFault& fault = lane_.report().data_faults[step];
      if (fault.raised)
        return program_.InStep(step, program_.steps[step].fault_message(fault.value));
    }
    return absl::OkStatus();
  }

  absl::Status PlaceOutputs(int index, Filter mine, Lane* recording) {
    for (Output* output : program_.steps[index].outputs) {
      if (!mine(*output)) continue;
      TD_RETURN_IF_ERROR(program_.InStep(index, placement_.Place(*output, recording)));
    }
    return absl::OkStatus();
  }

  void ReleaseAfter(int index, Filter mine) {
    const auto release = [&](const Value& root) {
      if (root.last_step == index && !root.kept && mine(root)) placement_.Release(root);
    };
    for (const PlannedStep::Use& use : program_.steps[index].inputs) release(*use.value->root);
    for (const Output* output : program_.steps[index].outputs) release(*output->root);
  }

  void AcceptFewerRows(PlannedStep& step) {
    step.row_allocator = [this, &step](const TensorView* view, int64_t rows) {
      for (Output* output : step.outputs) {
        if (&output->view == view && output->sized_by_kernel) {
          return placement_.PlaceRows(*output, rows);
        }
      }
      return absl::OkStatus();
    };
  }

  // `recording` is the lane that the replayer passes to its launcher. It may be `lane_` itself.
  absl::Status LaunchStep(int index, Filter mine, Lane* recording = nullptr) {
    PlannedStep& step = program_.steps[index];
    TD_RETURN_IF_ERROR(program_.InStep(index, lane_.CheckInterrupt()));
    TD_RETURN_IF_ERROR(PlaceOutputs(index, mine, recording));
    if (step.offers_fewer_rows) AcceptFewerRows(step);
    Lane& lane = recording != nullptr ? *recording : lane_;
    if (step.kernel) TD_RETURN_IF_ERROR(program_.InStep(index, lane.Launch(step.kernel)));
    ReleaseAfter(index, mine);
    return absl::OkStatus();
  }

  // A recording has fixed addresses, so values that outlive these steps are placed first, and their
  // addresses become part of the key.
  absl::StatusOr<bool> Repeat(const ReplayableSteps& steps) {
    const auto local = [&](const Value& value) { return steps.IsLocal(value); };
    const auto lasting = [&](const Value& value) { return !steps.IsLocal(value); };
    const auto launch = [&](Lane& recording) -> absl::Status {
      const absl::Cleanup free_after_failure = [&] {
        for (int step = steps.begin(); step < steps.end(); ++step) ReleaseAfter(step, local);
      };
      for (int step = steps.begin(); step < steps.end(); ++step) {
        TD_RETURN_IF_ERROR(LaunchStep(step, local, &recording));
      }
      return absl::OkStatus();
    };
    TD_RETURN_IF_ERROR(lane_.CheckInterrupt());
    for (int step = steps.begin(); step < steps.end(); ++step) {
      TD_RETURN_IF_ERROR(PlaceOutputs(step, lasting, nullptr));
    }
    TD_ASSIGN_OR_RETURN(const bool replayed, lane_.replayer()->Repeat(steps.Key(), launch));
    for (int step = steps.begin(); step < steps.end(); ++step) ReleaseAfter(step, lasting);
    return replayed;
  }

  Lane& lane_;
  Program& program_;
  const std::vector<ReplayableSteps> replayable_;
  Placement placement_;
};

}  // namespace

absl::StatusOr<Outcome> Execute(Lane& lane, Program& program) {
  Outcome outcome;
  Execution execution(lane, program);
  absl::Status status;
  try {
    status = execution.Run(outcome);
  } catch (const std::bad_alloc&) {
    status = absl::ResourceExhaustedError("the host is out of memory");
  }
  if (status.ok()) return outcome;
  lane.Recover();  // The tensors must outlive the work that is already queued.
  return status;
}

}  // namespace tensord::engine
