#include "tensord/server/runtime/program.h"

#include <algorithm>
#include <cstring>

#include "tensord/proto/convert.h"

namespace tensord::server {
namespace {

class StepBinder final : public Binder {
 public:
  StepBinder(const Store::Snapshot& store, const Step& step, int index, std::deque<Value>& values)
      : store_(store), step_(step), index_(index), values_(values), earlier_(values.size()) {}

  absl::StatusOr<const TensorView*> OptionalInput(const char* name,
                                                  const v1::Operand& operand) override {
    if (operand.source_case() == v1::Operand::SOURCE_NOT_SET) return nullptr;
    const absl::StatusOr<Value*> value =
        operand.has_tensor() ? BindInline(operand.tensor()) : BindName(operand.name());
    if (!value.ok()) return InContext(name, value.status());
    (*value)->last_step = index_;
    return &(*value)->view;
  }

  absl::StatusOr<const TensorView*> Output(OutputSpec spec) override {
    TD_ASSIGN_OR_RETURN(TensorSpec tensor, TensorSpec::Make(spec.dtype, std::move(spec.shape)));
    Value& value = Add(std::move(tensor));
    value.kind = spec.kind;
    value.destination = DestinationOf(spec);
    const Destination& to = value.destination;
    if (to.store || to.fetch) TD_RETURN_IF_ERROR(InContext(spec.name, CheckName(to.name)));
    if (std::strcmp(spec.name, "counts") == 0) counts_ = &value;
    ++outputs_;
    return &value.view;
  }

  absl::Status Finish() {
    if (step_.outputs.size() > outputs_) {
      return Invalid("expected at most ", outputs_, " output names, got ", step_.outputs.size());
    }
    for (size_t i = earlier_; i < values_.size(); ++i) {
      if (values_[i].kind == OutputSpec::kWhole) continue;
      values_[i].counts = counts_;
      counts_->counts_rows |= values_[i].destination.fetch;
    }
    return absl::OkStatus();
  }

 private:
  Value& Add(TensorSpec spec) {
    Value& value = values_.emplace_back();
    value.view.spec = std::move(spec);
    value.first_step = value.last_step = index_;
    return value;
  }

  Destination DestinationOf(const OutputSpec& spec) const {
    if (!step_.all)
      return outputs_ < step_.outputs.size() ? step_.outputs[outputs_] : Destination{};
    if (spec.implied && !step_.all->store) return {};
    return {step_.all->name + spec.name, step_.all->store, step_.all->fetch};
  }

  absl::StatusOr<Value*> BindInline(const v1::Tensor& tensor) {
    TD_ASSIGN_OR_RETURN(TensorSpec spec, SpecFromProto(tensor));
    Value& value = Add(std::move(spec));
    value.inline_data = &tensor.data();
    return &value;
  }

  absl::StatusOr<Value*> BindName(const std::string& name) {
    for (size_t i = earlier_; i > 0 && !name.empty(); --i) {
      if (values_[i - 1].destination.name == name) return &values_[i - 1];
    }
    TD_ASSIGN_OR_RETURN(TensorRef tensor, store_.Find(name));
    Value& value = Add(tensor->spec);
    value.view.data = tensor->buffer.get();
    value.stored = std::move(tensor);
    return &value;
  }

  const Store::Snapshot& store_;
  const Step& step_;
  const int index_;
  std::deque<Value>& values_;
  const size_t earlier_;  // The values of earlier steps.
  size_t outputs_ = 0;
  Value* counts_ = nullptr;
};

}  // namespace

absl::StatusOr<std::vector<Step>> StepsOf(const v1::RunRequest& request) {
  std::vector<Step> steps;
  for (const v1::Step& message : request.steps()) {
    const auto op = HeldOp(message.op());
    if (!op.ok()) return InContext(absl::StrCat("step ", steps.size() + 1), op.status());
    Step& step = steps.emplace_back(Step{*op});
    for (const v1::Output& output : message.outputs()) {
      step.outputs.push_back({output.name(), output.store(), output.fetch()});
    }
  }
  return steps;
}

absl::Status Program::InStep(size_t index, const absl::Status& status) const {
  if (status.ok()) return status;
  const std::string& name = OpName(*steps[index].op);
  return InContext(steps.size() > 1 ? absl::StrCat("step ", index + 1, " (", name, ")") : name,
                   status);
}

absl::Status PlanProgram(const Store& store, std::span<const Step> steps, Program& program) {
  if (steps.empty() || steps.size() > kMaxSteps) {
    return Invalid("steps: expected from 1 to ", kMaxSteps, ", got ", steps.size());
  }
  for (const Step& step : steps) program.steps.push_back({step.op});
  const Store::Snapshot snapshot(store);
  for (size_t i = 0; i < steps.size(); ++i) {
    StepBinder binder(snapshot, steps[i], static_cast<int>(i), program.values);
    absl::StatusOr<Kernel> kernel = BindAny(*steps[i].op, binder);
    TD_RETURN_IF_ERROR(program.InStep(i, kernel.ok() ? binder.Finish() : kernel.status()));
    program.steps[i].kernel = *std::move(kernel);
  }
  return absl::OkStatus();
}

}  // namespace tensord::server
