#include "tensord/client/python/native/local_program.h"

#include <thread>

#include "tensord/client/python/native/lent_tensor.h"
#include "tensord/core/element.h"
#include "tensord/engine/device/caller_lanes.h"
#include "tensord/engine/exec/executor.h"
#include "tensord/engine/exec/step_options.h"

namespace tensord::python {
namespace {

class NoStore final : public engine::TensorNames {
 public:
  absl::StatusOr<engine::TensorRef> Find(const std::string& name) const override {
    return absl::NotFoundError(
        absl::StrCat("no input or earlier output is named ", Quoted(name),
                     "; tensord.local has no stored tensors, so pass the tensor itself"));
  }
};

nb::list ToList(const HostTensor& tensor) {
  nb::list values;
  for (int64_t i = 0; i < tensor.spec.elements(); ++i) {
    const double value = NumberAt(tensor.bytes.data(), tensor.spec.dtype(), i);
    if (IsFloat(tensor.spec.dtype())) {
      values.append(value);
    } else {
      values.append(static_cast<int64_t>(value));
    }
  }
  return values;
}

// The calls that a run makes into Python after it has released the GIL. An exception from Python
// ends the run, and is raised again once the run has taken the GIL back.
class Callbacks {
 public:
  Callbacks(nb::handle allocate, int device, bool joins_rows)
      : allocate_(allocate), device_(device), joins_rows_(joins_rows) {}

  // It needs the GIL.
  void* Allocate(const engine::Output& output) {
    const TensorSpec& spec = output.view.spec;
    Shape shape = spec.shape();
    if (joins_rows_ && output.counts != nullptr) {
      shape[1] *= shape[0];
      shape.erase(shape.begin());
    }
    const nb::object made = allocate_(device_, static_cast<int>(spec.dtype()), ToTuple(shape));
    results[output.destination.name.c_str()] = made[0];
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return reinterpret_cast<void*>(nb::cast<uintptr_t>(made[1]));
  }

  absl::StatusOr<void*> AllocateWithGil(const engine::Output& output) {
    void* data = nullptr;
    TD_RETURN_IF_ERROR(WithGil([&] { data = Allocate(output); }));
    return data;
  }

  // Lets Ctrl-C stop long work. Thread-safe.
  absl::Status CheckSignals() {
    constexpr std::chrono::milliseconds kPeriod{100};
    if (failed_) return Failure();
    if (std::this_thread::get_id() != caller_) return absl::OkStatus();
    const auto now = std::chrono::steady_clock::now();
    if (now - last_check_ < kPeriod) return absl::OkStatus();
    last_check_ = now;
    return WithGil([] {
      if (PyErr_CheckSignals() != 0) throw nb::python_error();
    });
  }

  absl::Status WithGil(absl::FunctionRef<void()> work) {
    const nb::gil_scoped_acquire gil;
    try {
      work();
      return absl::OkStatus();
    } catch (const nb::python_error&) {
      exception_ = std::current_exception();
      failed_ = true;
      return Failure();
    }
  }

  void RaiseAgain() const {
    if (exception_) std::rethrow_exception(exception_);
  }

  nb::dict results;  // By name.

 private:
  static absl::Status Failure() { return absl::CancelledError("Python raised an exception"); }

  const nb::handle allocate_;
  const int device_;
  const bool joins_rows_;
  const std::thread::id caller_ = std::this_thread::get_id();
  std::chrono::steady_clock::time_point last_check_ = std::chrono::steady_clock::now();
  std::exception_ptr exception_;
  std::atomic<bool> failed_ = false;
};

absl::StatusOr<engine::Outcome> ExecuteOn(int device, CUstream_st* stream, engine::Program& program,
                                          const engine::Interrupt& interrupt,
                                          const std::function<void()>& idle_work) {
  engine::Outcome outcome;
  const auto work = [&](engine::Lane& lane) -> absl::Status {
    lane.Begin(interrupt);
    if (idle_work) lane.OfferIdleWork(idle_work);
    TD_ASSIGN_OR_RETURN(outcome, Execute(lane, program));
    return absl::OkStatus();
  };
  TD_RETURN_IF_ERROR(device == kHost ? engine::OnCallerThread(work)
                                     : engine::OnCallerStream(device, stream, work));
  return outcome;
}

}  // namespace

LocalProgram::LocalProgram(const nb::bytes& message, std::set<std::string> as_floats,
                           std::set<std::string> on_host, bool by_image)
    : as_floats_(std::move(as_floats)), on_host_(std::move(on_host)), by_image_(by_image) {
  if (message.size() > INT_MAX ||
      !message_.ParseFromArray(message.c_str(), static_cast<int>(message.size()))) {
    RaiseIfError(Invalid("expected a program of under 2 GiB; pass large tensors as its inputs"));
  }
  RaiseIfError(AddConstants(message_, invocation_));
  invocation_.steps = ValueOrRaise(engine::StepsOf(message_));
  for (const v1::Step& step : message_.steps()) has_option_inputs_ |= !step.options_from().empty();
  for (engine::Step& step : invocation_.steps) {
    if (step.outputs.empty()) step.all = engine::Destination{.fetch = true};
    for (const engine::Destination& output : step.outputs) {
      if (!output.store) continue;
      RaiseIfError(Invalid("out: tensord.local has no stored tensors; fetch ", Quoted(output.name),
                           " instead"));
    }
  }
}

absl::StatusOr<engine::Scope> LocalProgram::ScopeOf(const nb::dict& inputs, int device,
                                                    std::list<v1::Operand>& numbers) const {
  engine::Scope scope = invocation_.scope;
  for (const auto& [key, value] : inputs) {
    const auto name = nb::cast<std::string>(key);
    absl::StatusOr<engine::ProgramInput> input;
    if (int64_t whole = 0; nb::isinstance<LentTensor>(value)) {
      input = nb::cast<const LentTensor&>(value).AsInput(device, as_floats_.contains(name));
    } else if (nb::isinstance<nb::bytes>(value)) {
      const auto sent = nb::borrow<nb::bytes>(value);
      numbers.emplace_back().ParseFromArray(sent.c_str(), static_cast<int>(sent.size()));
      input = engine::ProgramInput{&numbers.back()};
    } else if (nb::isinstance<nb::float_>(value)) {
      numbers.emplace_back().set_number(nb::cast<double>(value));
      input = engine::ProgramInput{&numbers.back()};
    } else if (nb::try_cast(value, whole)) {
      numbers.emplace_back().set_integer(whole);
      input = engine::ProgramInput{&numbers.back()};
    } else {
      input = Invalid("expected an integer that fits in 64 bits, got a larger one");
    }
    if (!input.ok()) return InContext(name, input.status());
    TD_RETURN_IF_ERROR(InContext("inputs", AddInput(name, *std::move(input), scope)));
  }
  return scope;
}

nb::tuple LocalProgram::Run(const nb::dict& inputs, nb::handle options, int device,
                            uintptr_t stream, nb::handle allocate, bool may_leave_queued,
                            nb::handle meanwhile) const {
  std::list<v1::Operand> numbers;
  engine::Invocation call = {.scope = ValueOrRaise(ScopeOf(inputs, device, numbers))};
  RaiseIfError(InContext("inputs", MatchDeclaredInputs(message_, call.scope)));
  if (has_option_inputs_ || !options.is_none()) {
    engine::OptionTexts texts;
    for (const auto& [name, text] : options.is_none() ? nb::dict() : nb::cast<nb::dict>(options)) {
      texts[nb::cast<std::string>(name)] = nb::cast<std::string>(text);
    }
    call.steps = invocation_.steps;
    RaiseIfError(ApplyOptions(message_, texts, {}, nullptr, call));
  }
  engine::Program program;
  RaiseIfError(PlanProgram(NoStore(), call.scope, {},
                           call.steps.empty() ? invocation_.steps : call.steps, program));
  program.may_leave_queued = may_leave_queued;

  // Outputs are allocated now if their sizes are known, since taking the GIL back can be slow.
  Callbacks callbacks(allocate, device, by_image_);
  absl::InlinedVector<std::optional<void*>, 16> allocated(program.value_count());
  absl::InlinedVector<const engine::Output*, 8> joined;
  for (engine::Output& output : program.outputs) {
    output.in_caller_memory =
        output.destination.fetch && !on_host_.contains(output.destination.name);
    // For a few images, slicing around the padding costs less than a launch that removes it.
    constexpr int kFewImages = 4;
    output.joined = by_image_ && output.in_caller_memory && output.CanBeJoined() &&
                    output.view.spec.dim(0) > kFewImages;
    if (!output.in_caller_memory || output.sized_by_kernel) continue;
    if (output.joined && device != kHost) {
      joined.push_back(&output);
    } else {
      allocated[output.index] = callbacks.Allocate(output);
    }
  }
  // Joined outputs are written last, so Python can allocate them while the batch's earlier kernels
  // run.
  const auto prepare_results = [&] {
    for (const engine::Output* output : joined)
      allocated[output->index] = callbacks.Allocate(*output);
    if (!meanwhile.is_none()) meanwhile(joined[0]->view.spec.dim(0));
  };
  std::function<void()> idle_work;
  if (!joined.empty()) idle_work = [&] { callbacks.WithGil(prepare_results).IgnoreError(); };
  program.allocate_for_caller = [&](const engine::Output& output) {
    const std::optional<void*>& data = allocated[output.index];
    return data ? *data : callbacks.AllocateWithGil(output);
  };

  absl::StatusOr<engine::Outcome> outcome;
  {
    const nb::gil_scoped_release no_gil;
    outcome = ExecuteOn(
        device, reinterpret_cast<CUstream_st*>(stream),  // NOLINT(performance-no-int-to-ptr)
        program, [&] { return callbacks.CheckSignals(); }, idle_work);
  }
  callbacks.RaiseAgain();
  RaiseIfError(outcome.status());

  for (const auto& [name, tensor] : outcome->fetched)
    callbacks.results[name.c_str()] = ToList(tensor);
  nb::dict rows;
  auto written = outcome->written.begin();
  for (const engine::Output& output : program.outputs) {
    if (!output.in_caller_memory) continue;
    const TensorSpec& cut = (written++)->spec;
    if (output.length_in_use) {
      const char* name = output.destination.name.c_str();
      callbacks.results[name] = nb::object(callbacks.results[name])[nb::slice(cut.dim(0))];
    }
    if (output.counts == nullptr || (by_image_ && !output.joined)) continue;
    rows[output.destination.name.c_str()] = cut.dim(1);
  }
  nb::list warnings;
  for (const std::string& warning : outcome->warnings) warnings.append(warning);
  return nb::make_tuple(callbacks.results, rows, warnings);
}

}  // namespace tensord::python
