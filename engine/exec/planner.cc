#include "tensord/engine/exec/planner.h"

#include <unordered_map>

#include "tensord/engine/exec/step_binder.h"
#include "tensord/engine/ops/arguments.h"

namespace tensord::engine {
namespace {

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

absl::StatusOr<ExternalRange> FindInRegion(const RequestContext& context, const std::string& name,
                                           int64_t offset, int64_t length, DType dtype) {
  if (context.regions == nullptr) return Invalid("expected no region, got ", Quoted(name));
  TD_ASSIGN_OR_RETURN(ExternalRef region, context.regions->Find(name));
  const int alignment = IsPacked(dtype) ? std::min(BlockBytes(dtype), 2) : BlockBytes(dtype);
  if (offset % alignment != 0) {
    return Invalid("offset: expected a multiple of ", alignment, " for ", DTypeName(dtype),
                   ", got ", offset);
  }
  return ExternalRange::Make(std::move(region), offset, length);
}

absl::Status BindWindow(const RequestContext& context, const std::string& name,
                        const v1::Window& window, Program& program) {
  bool found = false;
  for (Output& output : program.outputs) {
    if (!output.destination.fetch || output.destination.name != name) continue;
    found = true;
    const TensorSpec& spec = output.view.spec;
    TD_ASSIGN_OR_RETURN(output.window, FindInRegion(context, window.region(), window.offset(),
                                                    window.length(), spec.dtype()));
    if (window.length() < spec.bytes()) {
      return Invalid("length: expected ", spec.bytes(), " or more for ", spec.ToString(), ", got ",
                     window.length());
    }
  }
  return found ? absl::OkStatus() : Invalid("expected the name of a fetched output");
}

// An inline tensor's data in one piece. What was left in the request's message is copied to `held`.
absl::StatusOr<std::string_view> DataOnHost(const RequestContext& context, const v1::Tensor& tensor,
                                            std::vector<std::unique_ptr<std::string>>& held) {
  TD_ASSIGN_OR_RETURN(const ExternalRange left, DataLeftIn(context.message, tensor));
  const bool was_left = left.memory != nullptr && tensor.data().empty();
  TD_RETURN_IF_ERROR(SpecFromProto(tensor, was_left ? left.length : tensor.data().size()).status());
  if (!was_left) return std::string_view(tensor.data());
  TD_RETURN_IF_ERROR(context.origin.Hold(left.length, "the photo"));
  std::string& copy = *held.emplace_back(std::make_unique<std::string>(left.length, '\0'));
  if (!left.memory->CopyToHost(left.offset, copy)) return Invalid("expected data on the host");
  return std::string_view(copy);
}

// A number that is given without a declared type takes its type from each use.
std::optional<Scalar> UntypedNumberIn(const ProgramInput& given) {
  const auto* operand = std::get_if<const v1::Operand*>(&given.source);
  const bool untyped =
      given.declared == nullptr ||
      (given.declared->dtype() == v1::D_TYPE_UNSPECIFIED && given.declared->shape().empty());
  return operand != nullptr && untyped ? NumberIn(**operand) : std::nullopt;
}

// Finds each step's inputs by their names, or in the request.
class Planner final : public StepBinder {
 public:
  Planner(const TensorNames& stored, const Scope& scope, const RequestContext& context,
          std::span<const Step> steps, Program& program)
      : StepBinder(program), stored_(stored), scope_(scope), context_(context), steps_(steps) {}

  absl::Status Plan() {
    for (int index = 0; index < std::ssize(steps_); ++index) {
      TD_RETURN_IF_ERROR(program().InStep(index, PlanStep(index)));
    }
    Finish();
    return absl::OkStatus();
  }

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
    if (!(*value)->is_output) static_cast<Found>(*value)->may_change &= accepted.changing;
    return Use(name, **value);
  }

  std::optional<Scalar> Number(const v1::Operand& operand) override {
    std::optional<Scalar> number = NumberIn(operand);
    if (operand.has_name() && !known_.contains(operand.name())) {
      const auto found = scope_.find(operand.name());
      if (found != scope_.end()) number = UntypedNumberIn(found->second);
    }
    return step().numbers.emplace_back(number);
  }

  absl::StatusOr<std::vector<const PhotoFile*>> PhotoFiles(
      const char* name, std::span<const v1::Operand* const> operands) override {
    for (const v1::Operand* operand : operands) {
      TD_ASSIGN_OR_RETURN(step().photo_files.emplace_back(), InContext(name, FindPhoto(*operand)));
    }
    return step().photo_files;
  }

  absl::StatusOr<const Network*> FindNetwork(const std::string& name) override {
    if (context_.networks == nullptr) return absl::UnimplementedError("only a server has models");
    TD_ASSIGN_OR_RETURN(step().network, context_.networks->Find(name));
    return step().network.get();
  }

 private:
  using Found = engine::Input*;

  absl::StatusOr<const PhotoFile*> FindPhoto(const v1::Operand& operand) {
    if (!operand.has_name()) return OpenPhoto(operand.tensor());
    const auto known = known_.find(operand.name());
    const auto found = scope_.find(operand.name());
    if (found == scope_.end() || (known != known_.end() && known->second->is_output))
      return nullptr;
    const auto& source = found->second.source;
    if (const auto* photo = std::get_if<const PhotoFile*>(&source)) return *photo;
    if (const auto* tensor = std::get_if<const v1::Tensor*>(&source)) return OpenPhoto(**tensor);
    const auto* given = std::get_if<const v1::Operand*>(&source);
    if (given == nullptr) return nullptr;
    return OpenPhoto((*given)->tensor());
  }

  // Null unless the tensor is u8 [N].
  absl::StatusOr<const PhotoFile*> OpenPhoto(const v1::Tensor& tensor) {
    if (tensor.dtype() != v1::D_TYPE_U8 || tensor.shape_size() != 1) return nullptr;
    if (context_.photo_decoder == nullptr) {
      return absl::UnimplementedError("only a server decodes files");
    }
    TD_ASSIGN_OR_RETURN(const std::string_view bytes,
                        DataOnHost(context_, tensor, program().host_data));
    TD_ASSIGN_OR_RETURN(program().photo_files.emplace_back(), context_.photo_decoder->Open(bytes));
    return &program().photo_files.back();
  }

  absl::Status PlanStep(int index) {
    TD_RETURN_IF_ERROR(BindStep(index));
    const size_t named = steps_[index].outputs.size();
    if (named > step().outputs.size()) {
      return Invalid("expected at most ", step().outputs.size(), " output names, got ", named);
    }
    // No later step can refer to the last step's outputs.
    if (index + 1 == std::ssize(steps_)) return absl::OkStatus();
    for (engine::Output* output : step().outputs) {
      if (!output->destination.name.empty()) known_[output->destination.name] = output;
    }
    return absl::OkStatus();
  }

  Destination DestinationOf(size_t position, const OutputSpec& spec) const override {
    const Step& asked = steps_[step_index()];
    if (!asked.all)
      return position < asked.outputs.size() ? asked.outputs[position] : Destination{};
    if (spec.implied && !asked.all->store) return {};
    return {asked.all->name + spec.name, asked.all->store, asked.all->fetch};
  }

  absl::StatusOr<Value*> BindName(const std::string& name, Accepted accepted) {
    if (const auto known = known_.find(name); known != known_.end()) return known->second;
    const auto found = scope_.find(name);
    if (found == scope_.end()) {
      TD_ASSIGN_OR_RETURN(const TensorRef tensor, stored_.Find(name));
      return known_[name] = &AddInput(tensor->spec, tensor->buffer);
    }
    const ProgramInput& given = found->second;
    const absl::StatusOr<Found> input = BindGiven(given, accepted);
    if (!input.ok()) return InContext(absl::StrCat("the input ", Quoted(name)), input.status());
    (*input)->role = given.is_constant ? engine::Input::kConstant : engine::Input::kRequestInput;
    if (!UntypedNumberIn(given)) known_[name] = *input;
    return *input;
  }

  absl::StatusOr<Found> BindGiven(const ProgramInput& given, Accepted accepted) {
    if (given.declared != nullptr && given.declared->dtype() != v1::D_TYPE_UNSPECIFIED) {
      const auto dtype = static_cast<DType>(given.declared->dtype());
      if (!IsPacked(dtype)) accepted.number_as = dtype;
    }
    Found input = nullptr;
    if (const auto* resident = std::get_if<TensorRef>(&given.source)) {
      input = &AddInput((*resident)->spec, (*resident)->buffer);
    } else if (const auto* external = std::get_if<ExternalTensor>(&given.source)) {
      input = &AddInput(external->spec, ExternalRange{external->memory, 0, external->spec.bytes()});
    } else if (const auto* tensor = std::get_if<const v1::Tensor*>(&given.source)) {
      TD_ASSIGN_OR_RETURN(input, BindInline(**tensor));
    } else if (std::holds_alternative<const PhotoFile*>(given.source)) {
      return Invalid("expected a tensor, got a photo's file");
    } else {
      TD_ASSIGN_OR_RETURN(Value * value,
                          BindOutside(*std::get<const v1::Operand*>(given.source), accepted));
      input = static_cast<Found>(value);
    }
    if (given.declared != nullptr) {
      TD_RETURN_IF_ERROR(CheckDeclared(*given.declared, input->view.spec));
    }
    return input;
  }

  // Binds an operand without looking in the program's scope: a name refers to a stored tensor.
  absl::StatusOr<Value*> BindOutside(const v1::Operand& operand, Accepted accepted) {
    if (operand.has_tensor()) return BindInline(operand.tensor());
    if (operand.has_shared()) return BindShared(operand.shared());
    if (const std::optional<Scalar> number = NumberIn(operand)) {
      TD_ASSIGN_OR_RETURN(HostTensor tensor,
                          TensorOfNumbers("number", {&*number, 1}, accepted.number_as, {}));
      const auto& bytes =
          program().host_data.emplace_back(std::make_unique<std::string>(tensor.bytes));
      return &AddInput(tensor.spec, bytes.get());
    }
    TD_ASSIGN_OR_RETURN(const TensorRef tensor, stored_.Find(operand.name()));
    return &AddInput(tensor->spec, tensor->buffer);
  }

  absl::StatusOr<Found> BindInline(const v1::Tensor& tensor) {
    TD_ASSIGN_OR_RETURN(ExternalRange left, DataLeftIn(context_.message, tensor));
    const bool was_left = left.memory != nullptr && tensor.data().empty();
    TD_ASSIGN_OR_RETURN(TensorSpec spec,
                        SpecFromProto(tensor, was_left ? left.length : tensor.data().size()));
    return was_left ? &AddInput(std::move(spec), std::move(left))
                    : &AddInput(std::move(spec), &tensor.data());
  }

  absl::StatusOr<Found> BindShared(const v1::SharedTensor& tensor) {
    TD_ASSIGN_OR_RETURN(const TensorSpec spec, SpecFromProto(tensor));
    TD_ASSIGN_OR_RETURN(
        ExternalRange range,
        FindInRegion(context_, tensor.region(), tensor.offset(), spec.bytes(), spec.dtype()));
    return &AddInput(spec, std::move(range));
  }

  const TensorNames& stored_;
  const Scope& scope_;
  const RequestContext& context_;
  const std::span<const Step> steps_;
  // Maps a name to the latest earlier output with that name, or else to an input already bound.
  std::pmr::unordered_map<std::string_view, Value*> known_{program().memory.get()};
};

}  // namespace

absl::Status PlanProgram(const TensorNames& stored, const Scope& scope,
                         const RequestContext& context, std::span<const Step> steps,
                         Program& program) {
  TD_RETURN_IF_ERROR(CheckStepCount(steps.size()));
  TD_RETURN_IF_ERROR(context.origin.Hold(sizeof(PlannedStep) * std::ssize(steps), "the plan"));
  program.origin = context.origin;
  program.photo_decoder = context.photo_decoder;
  program.message_bytes = context.message != nullptr ? context.message->size() : 0;
  program.steps.reserve(steps.size());
  for (const Step& step : steps) program.steps.push_back({step.op});
  TD_RETURN_IF_ERROR(Planner(stored, scope, context, steps, program).Plan());
  if (context.windows == nullptr) return absl::OkStatus();
  for (const auto& [name, window] : *context.windows) {
    const absl::Status status = BindWindow(context, name, window, program);
    if (!status.ok()) return InContext(absl::StrCat("the window ", Quoted(name)), status);
  }
  return absl::OkStatus();
}

}  // namespace tensord::engine
