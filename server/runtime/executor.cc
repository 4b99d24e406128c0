#include "tensord/server/runtime/executor.h"

#include <algorithm>

#include "tensord/kernels/device_loss.h"
#include "tensord/kernels/layout/layout.h"
#include "tensord/server/runtime/stretch.h"

namespace tensord::server {
namespace {

class Stopwatch {
 public:
  // The time since the last lap, or the start.
  std::chrono::nanoseconds Lap() {
    const auto before = std::exchange(last_, std::chrono::steady_clock::now());
    return last_ - before;
  }

 private:
  std::chrono::steady_clock::time_point last_ = std::chrono::steady_clock::now();
};

// Queues a copy of an input's data.
absl::Status Load(Lane& lane, const Value& input, char* destination) {
  for (const Value* part : input.parts) {
    TD_RETURN_IF_ERROR(Load(lane, *part, destination));
    destination += part->view.spec.bytes();
  }
  const int64_t bytes = input.view.spec.bytes();
  if (!input.parts.empty() || bytes == 0) return absl::OkStatus();
  if (input.shared != nullptr) return lane.Transfer(destination, {input.view.data, bytes});
  if (input.inline_data != nullptr)
    return lane.Upload(destination, input.inline_data->data(), bytes);
  return input.source.region->Read(lane, input.source.offset, bytes, destination);
}

// Where kernels can read an input that is in a region, or null if they need a copy.
char* InPlace(const Value& input) {
  const auto& [region, offset, length] = input.source;
  if (!input.may_change || region == nullptr || region->device_address() == nullptr) return nullptr;
  char* data = region->device_address() + offset;
  return reinterpret_cast<uintptr_t>(data) % Lane::kAlignment == 0 ? data : nullptr;
}

// A GPU goes on reading pinned pages that their owner has cut off.
absl::Status CheckSourcesOf(const Value& input) {
  for (const Value* part : input.parts) TD_RETURN_IF_ERROR(CheckSourcesOf(*part));
  const auto& [region, offset, length] = input.source;
  return region != nullptr ? region->CheckStillHas(offset + length) : absl::OkStatus();
}

// One program's time on a lane.
class Run {
 public:
  Run(Lane& lane, Program& program) : lane_(lane), program_(program), staging_(lane.staging()) {
    if (lane.can_replay()) stretches_ = Stretch::FindAll(program);
    if (!stretches_.empty()) fixed_ = lane.FixedMemory();
    for (const Stretch& stretch : stretches_) {
      for (int step = stretch.begin(); step < stretch.end(); ++step) {
        for (Value* value : program.steps[step].operands) {
          value->root().in_stretch |= !stretch.IsLocal(*value);
        }
      }
    }
  }

  absl::Status UploadInputs() {
    for (Value& value : program_.values) {
      if (value.is_output || value.shared != nullptr) continue;
      value.view.data = InPlace(value);
      if (value.view.data != nullptr) continue;
      TD_RETURN_IF_ERROR(program_.InStep(value.first_step, lane_.CheckInterrupt()));
      TD_RETURN_IF_ERROR(program_.InStep(value.first_step, Allocate(value)));
      TD_RETURN_IF_ERROR(
          program_.InStep(value.first_step, Load(lane_, value, value.view.as<char>())));
    }
    return absl::OkStatus();
  }

  absl::Status Compute(int& replayed_steps) {
    const int count = static_cast<int>(program_.steps.size());
    kernels::DataFault* faults = lane_.report().data_faults;
    std::fill_n(faults, count, kernels::DataFault{});
    auto stretch = stretches_.begin();
    for (int step = 0; step < count;) {
      if (stretch == stretches_.end() || stretch->begin() != step) {
        TD_RETURN_IF_ERROR(LaunchStep(step++, [](const Value& /*value*/) { return true; }));
        continue;
      }
      TD_ASSIGN_OR_RETURN(const bool replayed, Repeat(*stretch));
      if (replayed) replayed_steps += stretch->end() - step;
      step = (stretch++)->end();
    }
    TD_RETURN_IF_ERROR(MoveStoredOutOfFixedMemory());
    TD_RETURN_IF_ERROR(lane_.Wait());
    for (const Value& value : program_.values) {
      TD_RETURN_IF_ERROR(program_.InStep(value.first_step, CheckSourcesOf(value)));
    }
    for (int step = 0; step < count; ++step) {
      if (!faults[step].raised) continue;
      return program_.InStep(step, program_.steps[step].fault_message(faults[step].value));
    }
    return absl::OkStatus();
  }

  // `outcome` must outlive the lane's work.
  absl::Status Fetch(Outcome& outcome) {
    std::vector<Fetched>& fetched = outcome.fetched;
    // Queued copies point into the elements, so they must not move.
    fetched.reserve(program_.values.size());
    int64_t total = 0;
    for (const Value& value : program_.values) {
      if (!value.destination.fetch) continue;
      TensorSpec spec = value.view.spec;
      Runs runs = {value.view.data, spec.bytes()};
      if (value.counts != nullptr && spec.bytes() > 0) {
        Shape shape = spec.shape();
        TD_ASSIGN_OR_RETURN(shape[1], LongestCount(*value.counts));
        TD_ASSIGN_OR_RETURN(spec, TensorSpec::Make(spec.dtype(), std::move(shape)));
        runs = {runs.first, spec.bytes() / spec.dim(0), spec.dim(0), runs.bytes / spec.dim(0)};
      }
      if (value.target.region != nullptr) {
        outcome.written.push_back({value.destination.name, spec});
        TD_RETURN_IF_ERROR(WriteToWindow(value, runs));
        continue;
      }
      if ((total += spec.bytes()) > program_.response_room) {
        return absl::ResourceExhaustedError(
            absl::StrCat("expected a response of at most ", BytesText(program_.response_room),
                         ", got ", BytesText(total), " or more; store the result, then get it"));
      }
      TD_RETURN_IF_ERROR(HoldAnswer(program_, spec));
      fetched.push_back({value.destination.name, {spec}});
      TD_RETURN_IF_ERROR(ReadInSteps(value, runs, fetched.back().tensor.bytes));
    }
    return AwaitReads();
  }

 private:
  absl::Status Allocate(Value& value) {
    const auto bytes =
        static_cast<size_t>(kernels::RoundUp(value.view.spec.bytes() + 1, Lane::kAlignment));
    if (value.in_stretch && bytes <= fixed_.size()) {
      value.view.data = fixed_.data();
      fixed_ = fixed_.subspan(bytes);
      return absl::OkStatus();
    }
    TD_ASSIGN_OR_RETURN(value.buffer, lane_.Allocate(value.view.spec.bytes()));
    value.view.data = value.buffer.get();
    return absl::OkStatus();
  }

  absl::Status PlaceOutput(Value& value, bool may_stage) {
    if (value.base != nullptr) {
      value.view.data = value.base->view.data;
      return absl::OkStatus();
    }
    const Destination& to = value.destination;
    if (value.unwanted() || value.allocated_by_kernel) return absl::OkStatus();
    const auto bytes =
        static_cast<size_t>(kernels::RoundUp(value.view.spec.bytes(), Lane::kAlignment));
    const bool stays_on_device = !may_stage || to.store || value.last_step != value.first_step;
    // The host reads it, or it is discarded and too small to be worth an allocation.
    const bool suits_staging = to.fetch || value.counts_rows || bytes <= Lane::kAlignment;
    if (stays_on_device || !suits_staging || bytes >= staging_.size()) return Allocate(value);
    value.view.data = staging_.data();
    value.in_staging = true;
    staging_ = staging_.subspan(bytes);
    return absl::OkStatus();
  }

  // These three place and release only the values that `mine` picks.
  using Filter = absl::FunctionRef<bool(const Value&)>;

  absl::Status PlaceOutputs(int step, Filter mine, bool may_stage = true) {
    for (Value* value : program_.steps[step].operands) {
      if (!value->is_output || value->first_step != step || !mine(*value)) continue;
      TD_RETURN_IF_ERROR(program_.InStep(step, PlaceOutput(*value, may_stage)));
    }
    return absl::OkStatus();
  }

  void ReleaseAfter(int step, Filter mine) {
    for (Value* value : program_.steps[step].operands) {
      Value& root = value->root();
      if (root.last_step == step && !root.kept && mine(root)) root.buffer.reset();
    }
  }

  absl::Status LaunchStep(int step, Filter mine, bool may_stage = true) {
    TD_RETURN_IF_ERROR(program_.InStep(step, lane_.CheckInterrupt()));
    TD_RETURN_IF_ERROR(PlaceOutputs(step, mine, may_stage));
    const Kernel& kernel = program_.steps[step].kernel;
    if (kernel) TD_RETURN_IF_ERROR(program_.InStep(step, lane_.Launch(kernel)));
    ReleaseAfter(step, mine);
    return absl::OkStatus();
  }

  // A recording has fixed addresses, so what outlasts it is placed first, and is part of its key.
  absl::StatusOr<bool> Repeat(const Stretch& stretch) {
    const auto local = [&](const Value& value) { return stretch.IsLocal(value); };
    const auto lasting = [&](const Value& value) { return !stretch.IsLocal(value); };
    TD_RETURN_IF_ERROR(lane_.CheckInterrupt());
    for (int step = stretch.begin(); step < stretch.end(); ++step) {
      TD_RETURN_IF_ERROR(PlaceOutputs(step, lasting));
    }
    TD_ASSIGN_OR_RETURN(const bool replayed, lane_.Repeat(stretch.Key(), [&]() -> absl::Status {
      for (int step = stretch.begin(); step < stretch.end(); ++step) {
        TD_RETURN_IF_ERROR(LaunchStep(step, local, false));
      }
      return absl::OkStatus();
    }));
    for (int step = stretch.begin(); step < stretch.end(); ++step) ReleaseAfter(step, lasting);
    return replayed;
  }

  absl::Status MoveStoredOutOfFixedMemory() {
    for (Value& value : program_.values) {
      Value& root = value.root();
      if (!value.destination.store || root.buffer != nullptr || root.shared != nullptr) continue;
      TD_ASSIGN_OR_RETURN(root.buffer, lane_.Allocate(root.view.spec.bytes()));
      const TensorView lasting = {root.view.spec, root.buffer.get()};
      TD_RETURN_IF_ERROR(Copy(lane_, kernels::Region(root.view), kernels::Region(lasting)));
    }
    return absl::OkStatus();
  }

  absl::Status Read(const Value& value, const Runs& runs, void* destination) {
    if (value.in_staging || runs.bytes == 0) {
      CopyRuns(destination, runs);
      return absl::OkStatus();
    }
    reading_ = true;
    return lane_.Transfer(destination, runs);
  }

  // Even making room for a long result takes time, so `bytes` grows a part at a time.
  absl::Status ReadInSteps(const Value& value, const Runs& runs, std::string& bytes) {
    constexpr int64_t kStep = Lane::kBytesPerStep;
    bytes.reserve(runs.bytes * runs.count);
    const int64_t together = std::max<int64_t>(kStep / std::max<int64_t>(runs.bytes, 1), 1);
    for (int64_t run = 0; run < runs.count; run += together) {
      for (int64_t done = 0; done < runs.bytes; done += kStep) {
        const Runs part = {static_cast<const char*>(runs.first) + run * runs.stride + done,
                           std::min(kStep, runs.bytes - done), std::min(together, runs.count - run),
                           runs.stride};
        const size_t filled = bytes.size();
        if (filled > 0) TD_RETURN_IF_ERROR(lane_.CheckInterrupt());
        bytes.resize(filled + part.bytes * part.count);
        TD_RETURN_IF_ERROR(Read(value, part, bytes.data() + filled));
      }
    }
    return absl::OkStatus();
  }

  absl::Status WriteToWindow(const Value& value, const Runs& runs) {
    if (runs.bytes == 0) return absl::OkStatus();
    reading_ = true;
    return InContext(absl::StrCat("the window ", Quoted(value.name)),
                     value.target.region->Write(lane_, runs, value.target.offset));
  }

  absl::Status AwaitReads() {
    return std::exchange(reading_, false) ? lane_.Wait() : absl::OkStatus();
  }

  absl::StatusOr<int64_t> LongestCount(Value& counts) {
    if (!counts.longest_count) {
      std::vector<int32_t> values(counts.view.spec.elements());
      absl::Status status =
          Read(counts, {counts.view.data, counts.view.spec.bytes()}, values.data());
      status.Update(AwaitReads());
      TD_RETURN_IF_ERROR(status);
      counts.longest_count = *std::max_element(values.begin(), values.end());
    }
    return *counts.longest_count;
  }

  Lane& lane_;
  Program& program_;
  std::vector<Stretch> stretches_;
  std::span<char> staging_;  // What is left of these two.
  std::span<char> fixed_;
  bool reading_ = false;
};

absl::Status RunTimed(Lane& lane, Program& program, Outcome& outcome) {
  Stopwatch stopwatch;
  Run run(lane, program);
  TD_RETURN_IF_ERROR(run.UploadInputs());
  outcome.copy_time = stopwatch.Lap();
  TD_RETURN_IF_ERROR(run.Compute(outcome.replayed_steps));
  outcome.compute_time = stopwatch.Lap();
  TD_RETURN_IF_ERROR(run.Fetch(outcome));
  outcome.fetch_time = stopwatch.Lap();
  outcome.copy_time += outcome.fetch_time;
  return absl::OkStatus();
}

absl::Status Publish(Program& program, Store& store, const Interrupt& interrupt, Outcome& outcome) {
  std::vector<std::pair<std::string, TensorRef>> tensors;
  for (Value& value : program.values) {
    if (!value.destination.store) continue;
    outcome.stored.push_back({value.destination.name, value.view.spec});
    Value& root = value.root();
    if (root.shared == nullptr) root.shared = std::move(root.buffer);
    tensors.emplace_back(value.destination.name, std::make_shared<const StoredTensor>(
                                                     StoredTensor{value.view.spec, root.shared}));
  }
  if (tensors.empty()) return absl::OkStatus();
  const Conditions conditions = {
      std::move(program.if_versions), interrupt, {.connection = program.origin.connection}};
  TD_ASSIGN_OR_RETURN(const Bindings bound, store.Publish(std::move(tensors), {}, conditions));
  outcome.stored_version = bound.begin()->second.version;
  return absl::OkStatus();
}

}  // namespace

HostTensor* Outcome::Find(std::string_view name) {
  for (Fetched& entry : fetched) {
    if (entry.name == name) return &entry.tensor;
  }
  return nullptr;
}

absl::StatusOr<Outcome> Execute(Device& device, Store& store, std::span<const Step> steps,
                                const Interrupt& interrupt, const Scope& scope,
                                const Links& links) {
  Program program;
  TD_RETURN_IF_ERROR(PlanProgram(store, scope, links, steps, program));
  return Execute(device, store, program, interrupt, DemandOf(program, device.lanes().backend()));
}

Demand DemandOf(const Program& program, kernels::Backend backend) {
  constexpr double kLargeBytes = 16 << 20;
  constexpr double kLargeNanoseconds = 16e6;
  double bytes = 0;
  Work work = program.work;
  for (const Program::BoundStep& step : program.steps) {
    for (const Value* value : step.operands) {
      if (value->unwanted()) continue;
      bytes += static_cast<double>(value->view.spec.bytes());
      work.parallel += 4 * static_cast<double>(value->view.spec.elements());
    }
  }
  const double nanoseconds = backend == kernels::Backend::kCuda
                                 ? work.parallel / 256 + work.serial / 16
                                 : work.parallel + work.serial;
  return {.large = bytes >= kLargeBytes || nanoseconds >= kLargeNanoseconds,
          .held_bytes = program.message_bytes,
          .connection = program.origin.connection};
}

absl::Status HoldAnswer(const Program& program, const TensorSpec& spec) {
  // A short tensor is copied into the response's bytes, where a long one is only pointed to.
  constexpr int64_t kLongestCopied = 32 << 10;
  absl::Status held = program.origin.Hold(
      program.answer_copies * spec.bytes() + std::min(spec.bytes(), kLongestCopied), "the answer");
  if (held.ok()) return held;
  return {held.code(), absl::StrCat(held.message(), "; store the result, then get it")};
}

absl::Status LostWhileRunning(const Origin& origin) {
  absl::Status loss = kernels::DeviceHealth();
  if (!origin.stateless) return loss;
  return absl::AbortedError(absl::StrCat(
      loss.message(), "; this request was running, and may be the cause, so it is not repeated"));
}

absl::StatusOr<Outcome> Execute(Device& device, Store& store, Program& program,
                                const Interrupt& interrupt, const Demand& demand) {
  Stopwatch stopwatch;
  TD_ASSIGN_OR_RETURN(Lease lane, device.lanes().Acquire(interrupt, demand));
  const std::chrono::nanoseconds waited = stopwatch.Lap();
  TD_ASSIGN_OR_RETURN(Outcome outcome, ExecuteOn(std::move(lane), store, program, interrupt));
  outcome.queue_time = waited;
  return outcome;
}

absl::StatusOr<Outcome> ExecuteOn(Lease lane, Store& store, Program& program,
                                  const Interrupt& interrupt) {
  TD_ASSIGN_OR_RETURN(Outcome outcome, RunOnLane(*lane, program));
  lane.reset();
  TD_RETURN_IF_ERROR(Publish(program, store, interrupt, outcome));
  return outcome;
}

absl::StatusOr<Outcome> RunOnLane(Lane& lane, Program& program) {
  TD_RETURN_IF_ERROR(kernels::DeviceHealth());
  Outcome outcome;
  absl::Status status;
  try {
    status = RunTimed(lane, program, outcome);
  } catch (const std::bad_alloc&) {
    status = absl::ResourceExhaustedError("the host is out of memory");
  }
  if (!status.ok()) {
    lane.Recover();  // The tensors must outlive the work that is already queued.
    return kernels::DeviceHealth().ok() ? status : LostWhileRunning(program.origin);
  }
  return outcome;
}

}  // namespace tensord::server
