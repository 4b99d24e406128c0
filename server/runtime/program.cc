#include "tensord/server/runtime/program.h"

#include <algorithm>
#include <cstring>
#include <unordered_map>

#include "tensord/server/ops/arguments.h"
#include "tensord/server/runtime/region_table.h"

namespace tensord::server {
namespace {

// Of host memory, with what a step's kernel and the response keep of them.
constexpr int64_t kBytesPerStep = 2048;
constexpr int64_t kBytesPerOperand = sizeof(Value) + 768;

std::optional<Scalar> NumberIn(const v1::Operand& operand) {
  if (operand.has_integer()) return operand.integer();
  if (operand.has_number()) return operand.number();
  return std::nullopt;
}

absl::Status CheckDeclared(const v1::Input& declared, const TensorSpec& spec) {
  const auto dtype = static_cast<DType>(declared.dtype());
  if (declared.dtype() != v1::D_TYPE_UNSPECIFIED && dtype != spec.dtype()) {
    return Invalid("expected the type ", DTypeName(dtype), ", got ", DTypeName(spec.dtype()));
  }
  const Shape shape(declared.shape().begin(), declared.shape().end());
  const auto fits = [](int64_t wanted, int64_t size) { return wanted == -1 || wanted == size; };
  if (shape.empty() || std::ranges::equal(shape, spec.shape(), fits)) return absl::OkStatus();
  return Invalid("expected the shape ", ShapeText(shape), ", got ", ShapeText(spec.shape()));
}

absl::StatusOr<Window> FindWindow(const Links& links, const std::string& name, int64_t offset,
                                  int64_t length, DType dtype) {
  if (links.regions == nullptr) return Invalid("expected no region, got ", Quoted(name));
  TD_ASSIGN_OR_RETURN(RegionRef region, links.regions->Find(name));
  const int alignment = IsPacked(dtype) ? std::min(BlockBytes(dtype), 2) : BlockBytes(dtype);
  if (offset % alignment != 0) {
    return Invalid("offset: expected a multiple of ", alignment, " for ", DTypeName(dtype),
                   ", got ", offset);
  }
  return Window::Make(std::move(region), offset, length);
}

absl::Status BindWindow(const Links& links, const std::string& name, const v1::Window& window,
                        Program& program) {
  bool found = false;
  for (Value& value : program.values) {
    if (!value.destination.fetch || value.name != name) continue;
    found = true;
    const TensorSpec& spec = value.view.spec;
    TD_ASSIGN_OR_RETURN(value.target, FindWindow(links, window.region(), window.offset(),
                                                 window.length(), spec.dtype()));
    if (window.length() < spec.bytes()) {
      return Invalid("length: expected ", spec.bytes(), " or more for ", spec.ToString(), ", got ",
                     window.length());
    }
  }
  return found ? absl::OkStatus() : Invalid("expected the name of a fetched output");
}

// Lets a step's kernel allocate its padded outputs, if they go nowhere but to the caller.
void AllowFewerRows(int index, Program::BoundStep& step) {
  std::vector<Value*> padded;
  for (Value* value : step.operands) {
    if (!value->is_output || value->first_step != index || value->counts == nullptr) continue;
    if (value->destination.store || value->last_step != index) return;
    if (!value->unwanted()) padded.push_back(value);
  }
  for (Value* value : padded) value->allocated_by_kernel = true;
  step.row_allocator = [padded](kernels::Context& context, const TensorView* output,
                                int64_t rows) -> absl::Status {
    const auto found = std::ranges::find(padded, output, [](Value* value) { return &value->view; });
    if (found == padded.end()) return absl::OkStatus();
    Value& value = **found;
    Shape shape = output->spec.shape();
    shape[1] = rows;
    TD_ASSIGN_OR_RETURN(value.view.spec, TensorSpec::Make(output->spec.dtype(), std::move(shape)));
    TD_ASSIGN_OR_RETURN(value.buffer, context.Allocate(value.view.spec.bytes()));
    value.view.data = value.buffer.get();
    return absl::OkStatus();
  };
}

// Binds one step after another.
class Planner final : public Binder {
 public:
  Planner(const Store& store, const Scope& scope, const Links& links, Program& program)
      : store_(store), scope_(scope), links_(links), program_(program) {}

  absl::Status Plan(const Step& step, int index) {
    step_ = &step;
    index_ = index;
    outputs_ = 0;
    counts_ = nullptr;
    TD_ASSIGN_OR_RETURN(bound().kernel, BindAny(step.op, *this));
    if (step.outputs.size() > outputs_) {
      return Invalid("expected at most ", outputs_, " output names, got ", step.outputs.size());
    }
    for (Value* value : bound().operands) {
      if (value->is_output && value->first_step == index) Remember(*value, value->name);
      if (value->first_step != index || value->kind == OutputSpec::kWhole) continue;
      value->counts = counts_;
      if (value->destination.fetch) counts_->counts_rows = counts_->kept = true;
    }
    return absl::OkStatus();
  }

  v1::Op::KindCase kind() const override { return step_->op.kind(); }

  absl::StatusOr<const TensorView*> OptionalInput(const char* name, const v1::Operand& operand,
                                                  Accepted accepted) override {
    if (operand.source_case() == v1::Operand::SOURCE_NOT_SET) return nullptr;
    const absl::StatusOr<Value*> value =
        operand.has_name() ? BindName(operand.name(), accepted) : BindOutside(operand, accepted);
    if (!value.ok()) return InContext(name, value.status());
    const DType dtype = (*value)->view.spec.dtype();
    if (IsPacked(dtype) && !accepted.packed) {
      return Invalid(name, ": expected a type that is not packed, got ", DTypeName(dtype),
                     "; dequantize it first");
    }
    (*value)->may_change &= accepted.changing;
    bound().inputs.push_back({name, *value});
    return Use(**value);
  }

  std::optional<Scalar> Number(const v1::Operand& operand) override {
    std::optional<Scalar> number = NumberIn(operand);
    if (operand.has_name() && Known(operand.name()) == nullptr) {
      const auto found = scope_.find(operand.name());
      if (found != scope_.end() && IsUntypedNumber(found->second)) {
        number = NumberIn(*found->second.operand);
      }
    }
    if (number) bound().numbers.push_back(*number);
    return number;
  }

  absl::StatusOr<const TensorView*> Output(OutputSpec spec) override {
    return AddOutput(std::move(spec), nullptr);
  }

  absl::Status Alias(const TensorView& input, OutputSpec spec) override {
    Value* original = *std::ranges::find_if(
        bound().operands, [&](const Value* value) { return &value->view == &input; });
    return AddOutput(std::move(spec), &original->root()).status();
  }

  FaultSlot OnFault(FaultMessage message) override {
    bound().fault_message = std::move(message);
    return {index_};
  }

  void AddWork(const Work& work) override {
    program_.work.parallel += work.parallel;
    program_.work.serial += work.serial;
  }

  const RowAllocator* OfferFewerRows() override {
    bound().offers_fewer_rows = true;
    return &bound().row_allocator;
  }

 private:
  static bool IsUntypedNumber(const Given& given) {
    return given.operand != nullptr && NumberIn(*given.operand) &&
           (given.declared == nullptr ||
            (given.declared->dtype() == v1::D_TYPE_UNSPECIFIED && given.declared->shape().empty()));
  }

  Program::BoundStep& bound() { return program_.steps[index_]; }

  Value& Add(TensorSpec spec) {
    Value& value = program_.values.emplace_back();
    value.view.spec = std::move(spec);
    value.first_step = index_;
    return value;
  }

  absl::StatusOr<const TensorView*> Use(Value& value) {
    if (++operands_ > kMaxOperands) {
      return Invalid("expected at most ", kMaxOperands, " inputs and outputs in a program");
    }
    TD_RETURN_IF_ERROR(links_.origin.Hold(kBytesPerOperand, "the plan"));
    value.last_step = value.root().last_step = index_;
    bound().operands.push_back(&value);
    return &value.view;
  }

  absl::StatusOr<const TensorView*> AddOutput(OutputSpec spec, Value* base) {
    absl::StatusOr<TensorSpec> tensor = TensorSpec::Make(spec.dtype, std::move(spec.shape));
    if (!tensor.ok()) return InContext(spec.name, tensor.status());
    Value& value = Add(*std::move(tensor));
    value.is_output = true;
    value.base = base;
    value.kind = spec.kind;
    value.destination = DestinationOf(spec);
    const Destination& to = value.destination;
    value.name = to.name;
    if (to.store || to.fetch) {
      TD_RETURN_IF_ERROR(InContext(spec.name, CheckName(to.name)));
      value.root().kept = true;
    }
    if (std::strcmp(spec.name, "counts") == 0) counts_ = &value;
    ++outputs_;
    return Use(value);
  }

  Destination DestinationOf(const OutputSpec& spec) const {
    const Step& step = *step_;
    if (!step.all) return outputs_ < step.outputs.size() ? step.outputs[outputs_] : Destination{};
    if (spec.implied && !step.all->store) return {};
    return {step.all->name + spec.name, step.all->store, step.all->fetch};
  }

  // The latest output of an earlier step, or else an input that is already bound.
  Value* Known(const std::string& name) const {
    const auto found = known_.find(name);
    return found != known_.end() ? found->second : nullptr;
  }

  // No step comes to look for the outputs of the last.
  void Remember(Value& value, const std::string& name) {
    value.name = name;
    if (!name.empty() && (!value.is_output || index_ + 1 < std::ssize(program_.steps))) {
      known_[value.name] = &value;
    }
  }

  absl::StatusOr<Value*> BindName(const std::string& name, Accepted accepted) {
    if (Value* known = Known(name)) return known;
    const auto found = scope_.find(name);
    if (found == scope_.end()) {
      TD_ASSIGN_OR_RETURN(const TensorRef tensor, store_.Find(name));
      Value* value = BindResident(*tensor);
      Remember(*value, name);
      return value;
    }
    absl::StatusOr<Value*> value = BindGiven(found->second, accepted);
    if (!value.ok()) return InContext(absl::StrCat("the input ", Quoted(name)), value.status());
    // A number takes its type from each use.
    if (!IsUntypedNumber(found->second)) Remember(**value, name);
    return value;
  }

  absl::StatusOr<Value*> BindGiven(const Given& given, Accepted accepted) {
    if (given.resident != nullptr) return BindResident(*given.resident);
    if (given.tensor != nullptr) return BindInline(*given.tensor);
    if (!given.parts.empty()) return BindJoined(given.parts);
    if (given.declared == nullptr) return BindOutside(*given.operand, accepted);
    const auto dtype = static_cast<DType>(given.declared->dtype());
    if (given.declared->dtype() != v1::D_TYPE_UNSPECIFIED && !IsPacked(dtype)) {
      accepted.number_as = dtype;
    }
    TD_ASSIGN_OR_RETURN(Value * value, BindOutside(*given.operand, accepted));
    TD_RETURN_IF_ERROR(CheckDeclared(*given.declared, value->view.spec));
    return value;
  }

  // An operand whose name, if it has one, is the store's.
  absl::StatusOr<Value*> BindOutside(const v1::Operand& operand, Accepted accepted) {
    if (operand.has_tensor()) return BindInline(operand.tensor());
    if (operand.has_shared()) return BindShared(operand.shared());
    if (const std::optional<Scalar> number = NumberIn(operand)) {
      TD_ASSIGN_OR_RETURN(HostTensor tensor,
                          TensorOfNumbers("number", {&*number, 1}, accepted.number_as, {}));
      Value& value = Add(tensor.spec);
      value.inline_data =
          program_.number_data.emplace_back(std::make_unique<std::string>(tensor.bytes)).get();
      return &value;
    }
    TD_ASSIGN_OR_RETURN(const TensorRef tensor, store_.Find(operand.name()));
    return BindResident(*tensor);
  }

  absl::StatusOr<Value*> BindInline(const v1::Tensor& tensor) {
    TD_ASSIGN_OR_RETURN(Window left, DataLeftIn(links_.message, tensor));
    const bool was_left = left.region != nullptr && tensor.data().empty();
    TD_ASSIGN_OR_RETURN(TensorSpec spec,
                        SpecFromProto(tensor, was_left ? left.length : tensor.data().size()));
    Value& value = Add(std::move(spec));
    if (was_left) {
      value.source = std::move(left);
    } else {
      value.inline_data = &tensor.data();
    }
    return &value;
  }

  absl::StatusOr<Value*> BindShared(const v1::SharedTensor& tensor) {
    TD_ASSIGN_OR_RETURN(const TensorSpec spec, SpecFromProto(tensor));
    Value& value = Add(spec);
    TD_ASSIGN_OR_RETURN(value.source, FindWindow(links_, tensor.region(), tensor.offset(),
                                                 spec.bytes(), spec.dtype()));
    return &value;
  }

  absl::StatusOr<Value*> BindJoined(std::span<const Value* const> parts) {
    Shape shape = parts[0]->view.spec.shape();
    for (const Value* part : parts.subspan(1)) shape[0] += part->view.spec.dim(0);
    TD_ASSIGN_OR_RETURN(TensorSpec spec,
                        TensorSpec::Make(parts[0]->view.spec.dtype(), std::move(shape)));
    Value& value = Add(std::move(spec));
    value.parts = parts;
    return &value;
  }

  Value* BindResident(const StoredTensor& tensor) {
    Value& value = Add(tensor.spec);
    value.shared = tensor.buffer;
    value.view.data = value.shared.get();
    return &value;
  }

  const Store::Snapshot store_;
  const Scope& scope_;
  const Links& links_;
  Program& program_;
  int operands_ = 0;
  std::unordered_map<std::string_view, Value*> known_;

  // Of the current step.
  const Step* step_ = nullptr;
  int index_ = 0;
  size_t outputs_ = 0;
  Value* counts_ = nullptr;
};

}  // namespace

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

absl::Status PlanProgram(const Store& store, const Scope& scope, const Links& links,
                         std::span<const Step> steps, Program& program) {
  TD_RETURN_IF_ERROR(CheckStepCount(steps.size()));
  TD_RETURN_IF_ERROR(links.origin.Hold(kBytesPerStep * std::ssize(steps), "the plan"));
  program.origin = links.origin;
  program.message_bytes = links.message != nullptr ? links.message->size() : 0;
  program.steps.reserve(steps.size());
  for (const auto& [op, outputs, all] : steps) {
    program.steps.push_back({op, all && all->fetch && !all->store && all->name.empty()});
  }
  Planner planner(store, scope, links, program);
  for (size_t i = 0; i < steps.size(); ++i) {
    TD_RETURN_IF_ERROR(program.InStep(i, planner.Plan(steps[i], static_cast<int>(i))));
  }
  for (int index = 0; Program::BoundStep & step : program.steps) {
    if (step.offers_fewer_rows) AllowFewerRows(index, step);
    ++index;
  }
  if (links.windows == nullptr) return absl::OkStatus();
  for (const auto& [name, window] : *links.windows) {
    const absl::Status status = BindWindow(links, name, window, program);
    if (!status.ok()) return InContext(absl::StrCat("the window ", Quoted(name)), status);
  }
  return absl::OkStatus();
}

}  // namespace tensord::server
