#include "tensord/engine/exec/step_binder.h"

namespace tensord::engine {

absl::Status StepBinder::BindStep(int index) {
  // An estimate of a step's host memory, including what its kernel captures.
  constexpr int64_t kBytesPerStep = 2048;
  TD_RETURN_IF_ERROR(program_.origin.Hold(kBytesPerStep, "the plan"));
  index_ = index;
  TD_ASSIGN_OR_RETURN(step().kernel, BindAny(step().op, *this));
  const auto& outputs = step().outputs;
  const auto counts = std::ranges::find(outputs, OutputSpec::kCounts, &engine::Output::kind);
  for (engine::Output* output : outputs) {
    if (output->kind != OutputSpec::kRows && output->kind != OutputSpec::kOptionalRows) continue;
    output->counts = *counts;
    if (output->destination.fetch) (*counts)->read_by_host = (*counts)->kept = true;
  }
  return absl::OkStatus();
}

// A kernel can size its padded outputs only if they go nowhere but to the caller.
void StepBinder::Finish() {
  for (PlannedStep& planned : program_.steps) {
    const auto padding_is_seen = [](const engine::Output* output) {
      return output->counts != nullptr &&
             (output->destination.store || output->last_step != output->first_step);
    };
    planned.offers_fewer_rows &= std::ranges::none_of(planned.outputs, padding_is_seen);
    for (engine::Output* output : planned.outputs) {
      output->sized_by_kernel =
          planned.offers_fewer_rows && output->counts != nullptr && !output->unwanted();
    }
  }
}

absl::StatusOr<const TensorView*> StepBinder::Output(OutputSpec spec) {
  return AddOutput(std::move(spec), nullptr);
}

absl::Status StepBinder::Alias(const TensorView& input, OutputSpec spec) {
  const auto original = std::ranges::find(
      step().inputs, &input, [](const PlannedStep::Use& use) { return &use.value->view; });
  return AddOutput(std::move(spec), original->value->root).status();
}

FaultSlot StepBinder::OnFault(FaultMessage message) {
  step().fault_message = std::move(message);
  return {index_};
}

void StepBinder::AddWork(const Work& work) {
  program_.work.parallel += work.parallel;
  program_.work.serial += work.serial;
  program_.work.measured += work.measured;
}

const RowAllocator* StepBinder::OfferFewerRows() {
  step().offers_fewer_rows = true;
  return &step().row_allocator;
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): both are moved, through the allocator.
Input& StepBinder::AddInput(TensorSpec spec, engine::Input::Data data) {
  engine::Input& input = program_.inputs.emplace_back(
      std::move(spec), static_cast<int>(program_.value_count()), index_, std::move(data));
  if (const auto* resident = std::get_if<engine::Input::Resident>(&input.data)) {
    input.view.data = resident->get();
  }
  return input;
}

absl::StatusOr<const TensorView*> StepBinder::Use(const char* name, Value& value) {
  TD_RETURN_IF_ERROR(CountOperand());
  value.last_step = value.root->last_step = index_;
  step().inputs.push_back({name, &value});
  return &value.view;
}

absl::Status StepBinder::CountOperand() {
  // An estimate of an operand's host memory, including its entry in the response.
  constexpr int64_t kBytesPerOperand = sizeof(engine::Output) + 768;
  if (++operands_ > kMaxOperands) {
    return Invalid("expected at most ", kMaxOperands, " inputs and outputs in a program");
  }
  return program_.origin.Hold(kBytesPerOperand, "the plan");
}

absl::StatusOr<const TensorView*> StepBinder::AddOutput(OutputSpec spec, Value* root) {
  absl::StatusOr<TensorSpec> tensor = TensorSpec::Make(spec.dtype, std::move(spec.shape));
  if (!tensor.ok()) return InContext(spec.name, tensor.status());
  engine::Output& output = program_.outputs.emplace_back(
      *std::move(tensor), static_cast<int>(program_.value_count()), index_);
  if (root != nullptr) output.root = root;
  output.kind = spec.kind;
  output.destination = DestinationOf(step().outputs.size(), spec);
  const Destination& to = output.destination;
  output.read_by_host = to.fetch;
  if (to.store || to.fetch) {
    TD_RETURN_IF_ERROR(InContext(spec.name, CheckName(to.name)));
    output.root->kept = true;
  }
  TD_RETURN_IF_ERROR(CountOperand());
  step().outputs.push_back(&output);
  return &output.view;
}

}  // namespace tensord::engine
