#include "tensord/server/runtime/executor.h"

#include <algorithm>

#include "tensord/proto/convert.h"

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

// One program's time on a lane.
class Run {
 public:
  Run(Lane& lane, Program& program) : lane_(lane), program_(program), staging_(lane.staging()) {}

  absl::Status UploadInputs() {
    bool any = false;
    for (Value& value : program_.values) {
      if (value.inline_data == nullptr) continue;
      TD_RETURN_IF_ERROR(program_.InStep(value.first_step, Allocate(value)));
      TD_RETURN_IF_ERROR(
          lane_.Upload(value.view.data, value.inline_data->data(), value.view.spec.bytes()));
      any = true;
    }
    return any ? lane_.Wait() : absl::OkStatus();
  }

  absl::Status Compute() {
    for (size_t i = 0; i < program_.steps.size(); ++i) {
      TD_RETURN_IF_ERROR(program_.InStep(i, LaunchStep(static_cast<int>(i))));
    }
    return lane_.Wait();
  }

  // `fetched` must outlive the lane's work.
  absl::Status Fetch(std::vector<Fetched>& fetched) {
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
      if ((total += spec.bytes()) > kMaxInlineBytes) {
        return absl::ResourceExhaustedError(
            absl::StrCat("expected a response of at most ", BytesText(kMaxInlineBytes), ", got ",
                         BytesText(total), " or more; store the result, then get it"));
      }
      fetched.push_back({value.destination.name, {spec, std::string(spec.bytes(), '\0')}});
      TD_RETURN_IF_ERROR(Read(value, runs, fetched.back().tensor.bytes.data()));
    }
    return AwaitReads();
  }

 private:
  absl::Status Allocate(Value& value) {
    TD_ASSIGN_OR_RETURN(value.buffer, lane_.Allocate(value.view.spec.bytes()));
    value.view.data = value.buffer.get();
    return absl::OkStatus();
  }

  absl::Status PlaceOutput(Value& value) {
    const Destination& to = value.destination;
    if (value.kind == OutputSpec::kOptionalRows && to.name.empty()) return absl::OkStatus();
    const auto bytes =
        static_cast<size_t>(kernels::RoundUp(value.view.spec.bytes(), Lane::kAlignment));
    const bool stays_on_device = to.store || value.last_step != value.first_step;
    // The host reads it, or it is discarded and too small to be worth an allocation.
    const bool suits_staging = to.fetch || value.counts_rows || bytes <= Lane::kAlignment;
    if (stays_on_device || !suits_staging || bytes >= staging_.size()) return Allocate(value);
    value.view.data = staging_.data();
    value.in_staging = true;
    staging_ = staging_.subspan(bytes);
    return absl::OkStatus();
  }

  absl::Status LaunchStep(int step) {
    TD_RETURN_IF_ERROR(lane_.CheckInterrupt());
    for (Value& value : program_.values) {
      if (value.first_step == step && value.view.data == nullptr) {
        TD_RETURN_IF_ERROR(PlaceOutput(value));
      }
    }
    TD_RETURN_IF_ERROR(lane_.Launch(program_.steps[step].kernel));
    for (Value& value : program_.values) {
      const bool kept = value.destination.store || value.destination.fetch || value.counts_rows;
      if (value.last_step == step && !kept) value.buffer.reset();
    }
    return absl::OkStatus();
  }

  absl::Status Read(const Value& value, const Runs& runs, void* destination) {
    if (value.in_staging || runs.bytes == 0) {
      CopyRuns(destination, runs);
      return absl::OkStatus();
    }
    reading_ = true;
    return lane_.Download(destination, runs);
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
  std::span<char> staging_;  // What is left of it.
  bool reading_ = false;
};

absl::Status RunOnLane(Lane& lane, Program& program, Outcome& outcome) {
  Stopwatch stopwatch;
  Run run(lane, program);
  TD_RETURN_IF_ERROR(run.UploadInputs());
  outcome.copy_time = stopwatch.Lap();
  TD_RETURN_IF_ERROR(run.Compute());
  outcome.compute_time = stopwatch.Lap();
  TD_RETURN_IF_ERROR(run.Fetch(outcome.fetched));
  outcome.copy_time += stopwatch.Lap();
  return absl::OkStatus();
}

absl::Status Publish(Program& program, Store& store, const Interrupt& interrupt, Outcome& outcome) {
  std::vector<std::pair<std::string, TensorRef>> tensors;
  for (Value& value : program.values) {
    if (!value.destination.store) continue;
    outcome.stored.push_back({value.destination.name, value.view.spec});
    tensors.emplace_back(value.destination.name, std::make_shared<const StoredTensor>(StoredTensor{
                                                     value.view.spec, std::move(value.buffer)}));
  }
  if (tensors.empty()) return absl::OkStatus();
  if (interrupt) TD_RETURN_IF_ERROR(interrupt());
  store.Publish(std::move(tensors));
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
                                const Interrupt& interrupt) {
  Program program;
  TD_RETURN_IF_ERROR(PlanProgram(store, steps, program));
  Outcome outcome;
  Stopwatch stopwatch;
  TD_ASSIGN_OR_RETURN(Device::Lease lane, device.Acquire(interrupt));
  outcome.queue_time = stopwatch.Lap();
  if (absl::Status status = RunOnLane(*lane, program, outcome); !status.ok()) {
    lane->Recover();  // The tensors must outlive the work that is already queued.
    return status;
  }
  lane.reset();
  TD_RETURN_IF_ERROR(Publish(program, store, interrupt, outcome));
  return outcome;
}

}  // namespace tensord::server
