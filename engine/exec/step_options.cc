#include "tensord/engine/exec/step_options.h"

#include <set>

#include <absl/strings/str_join.h>

#include "tensord/core/nearest.h"
#include "tensord/engine/ops/arguments.h"
#include "tensord/proto/op_text.h"

namespace tensord::engine {
namespace {

using google::protobuf::FieldDescriptor;

// Null if the op has no option of that name.
const FieldDescriptor* OptionOf(const OpRef& op, const std::string& name) {
  const FieldDescriptor* field = op.message->GetDescriptor()->FindFieldByName(name);
  return field != nullptr && !Holds<v1::Operand>(*field) ? field : nullptr;
}

// Whether the step reads something of this name.
bool Mentions(const v1::Step& step, const google::protobuf::Message& op, const std::string& name) {
  const google::protobuf::Reflection& reflection = *op.GetReflection();
  std::vector<const FieldDescriptor*> fields;
  reflection.ListFields(op, &fields);
  for (const FieldDescriptor* field : fields) {
    const int count = !Holds<v1::Operand>(*field)
                          ? 0
                          : (field->is_repeated() ? reflection.FieldSize(op, field) : 1);
    for (int i = 0; i < count; ++i) {
      const auto& operand = field->is_repeated() ? reflection.GetRepeatedMessage(op, field, i)
                                                 : reflection.GetMessage(op, field);
      if (static_cast<const v1::Operand&>(operand).name() == name) return true;
    }
  }
  return std::ranges::any_of(step.options_from(),
                             [&](const auto& entry) { return entry.second == name; });
}

// Reads a small inline tensor, whose data may have been left in the request's message.
absl::StatusOr<HostTensor> SmallTensorOf(const v1::Operand* operand, const ExternalRef& message) {
  constexpr int64_t kMostBytes = 32 << 10;
  absl::Status refusal = Invalid("expected a number, or a whole tensor of at most ",
                                 BytesText(kMostBytes), " that is sent with the request");
  if (operand == nullptr || !operand->has_tensor()) return refusal;
  TD_ASSIGN_OR_RETURN(const ExternalRange left, DataLeftIn(message, operand->tensor()));
  if (std::max(left.length, std::ssize(operand->tensor().data())) > kMostBytes) return refusal;
  v1::Tensor tensor = operand->tensor();
  if (left.memory != nullptr && tensor.data().empty()) {
    tensor.mutable_data()->resize(left.length);
    if (!left.memory->CopyToHost(left.offset, *tensor.mutable_data())) return refusal;
  }
  TD_ASSIGN_OR_RETURN(HostTensor read, FromProto(tensor));
  if (IsPacked(read.spec.dtype())) return refusal;
  return read;
}

// The values of an input, as the command line would spell them for this option.
absl::StatusOr<std::vector<std::string>> TextsOf(const ProgramInput& input,
                                                 const FieldDescriptor& field,
                                                 const ExternalRef& message) {
  const auto* const* operand = std::get_if<const v1::Operand*>(&input.source);
  if (operand != nullptr && (*operand)->has_integer())
    return std::vector{NumberText((*operand)->integer())};
  if (operand != nullptr && (*operand)->has_number())
    return std::vector{NumberText((*operand)->number())};
  // An Open Inference parameter such as "640x480" or "none" arrives as a name.
  if (operand != nullptr && (*operand)->has_name()) return std::vector{(*operand)->name()};
  TD_ASSIGN_OR_RETURN(const HostTensor tensor,
                      SmallTensorOf(operand != nullptr ? *operand : nullptr, message));
  const bool pairs = Holds<v1::Size>(field) || Holds<v1::Point>(field);
  if (pairs && (tensor.spec.rank() == 0 || tensor.spec.dim(-1) != 2)) {
    return Invalid("expected the shape [2] or [N, 2], got ", ShapeText(tensor.spec.shape()));
  }
  std::vector<std::string> texts;
  const DType dtype = tensor.spec.dtype();
  for (int64_t i = 0; i < tensor.spec.elements(); ++i) {
    const std::string number =
        NumberText(IsFloat(dtype) ? Scalar(NumberAt(tensor.bytes.data(), dtype, i))
                                  : Scalar(IntegerAt(tensor.bytes.data(), dtype, i)));
    if (pairs && i % 2 == 1) {
      absl::StrAppend(&texts.back(), Holds<v1::Size>(field) ? "x" : ",", number);
    } else {
      texts.push_back(number);
    }
  }
  if (field.is_repeated() || texts.size() == 1) return texts;
  return Invalid("expected one value, got ", texts.size());
}

class OptionSetter {
 public:
  OptionSetter(const Origin& origin, Invocation& invocation)
      : origin_(origin), invocation_(invocation) {}

  absl::Status Set(size_t step, const FieldDescriptor* field,
                   const std::vector<std::string>& texts) {
    // An estimate of the host memory that each character costs once it is parsed and planned.
    constexpr int64_t kBytesPerCharacter = 64;
    TD_ASSIGN_OR_RETURN(google::protobuf::Message * op, OwnOp(step));
    op->GetReflection()->ClearField(op, field);
    for (const std::string& text : texts) {
      TD_RETURN_IF_ERROR(origin_.Hold(kBytesPerCharacter * std::ssize(text), "the plan"));
      TD_RETURN_IF_ERROR(ParseAttribute(text, field, *op));
    }
    return absl::OkStatus();
  }

  // `name` is as in OptionTexts.
  absl::Status SetByName(const std::string& name, const std::string& text) {
    const std::vector<Step>& steps = invocation_.steps;
    const size_t dot = name.find('.');
    const std::string option = name.substr(dot + 1);
    size_t number = 0;
    if (dot != std::string::npos &&
        (!absl::SimpleAtoi(name.substr(0, dot), &number) || number < 1 || number > steps.size())) {
      return Invalid("expected a step from 1 to ", steps.size(), " before the dot");
    }
    std::vector<size_t> having;
    for (size_t step = 0; step < steps.size(); ++step) {
      if ((number == 0 || step + 1 == number) && OptionOf(steps[step].op, option) != nullptr)
        having.push_back(step);
    }
    if (having.size() == 1) return Set(having[0], OptionOf(steps[having[0]].op, option), {text});
    if (having.size() > 1) {
      return Invalid("expected one step to have it, got ", having.size(),
                     "; put the step's number first, as in ", having[0] + 1, ".", option);
    }
    std::set<std::string> known;
    for (const Step& step : steps) {
      for (const std::string& field : FieldNames(*step.op.message->GetDescriptor())) {
        if (OptionOf(step.op, field) != nullptr) known.insert(field);
      }
    }
    return Invalid(number == 0 ? "no step has" : "that step does not have", " such an option",
                   DidYouMean(option, {known.begin(), known.end()}));
  }

 private:
  absl::StatusOr<google::protobuf::Message*> OwnOp(size_t step) {
    google::protobuf::Message*& own = owned_[step];
    if (own != nullptr) return own;
    OpRef& op = invocation_.steps[step].op;
    TD_RETURN_IF_ERROR(origin_.Hold(static_cast<int64_t>(op.message->SpaceUsedLong()), "the plan"));
    own = invocation_.changed_ops.emplace_back(op.message->New()).get();
    own->MergeFrom(*std::exchange(op.message, own));
    return own;
  }

  const Origin& origin_;
  Invocation& invocation_;
  std::map<size_t, google::protobuf::Message*> owned_;
};

}  // namespace

absl::Status CheckOptionNames(const v1::Step& step) {
  TD_ASSIGN_OR_RETURN(const OpRef op, OpRef::HeldBy(step.op()));
  for (const auto& [option, input] : step.options_from()) {
    if (OptionOf(op, option) != nullptr) continue;
    return Invalid("options_from: expected an option of ", op.field->name(), ", got ",
                   Quoted(option), DidYouMean(option, FieldNames(*op.message->GetDescriptor())));
  }
  return absl::OkStatus();
}

bool NamesOption(const v1::Program& program, const std::string& name) {
  if (!program.inputs().empty())
    return std::ranges::count(program.inputs(), name, &v1::Input::name) == 0;
  bool is_option = false;
  for (const v1::Step& step : program.steps()) {
    const absl::StatusOr<OpRef> op = OpRef::HeldBy(step.op());
    if (!op.ok() || Mentions(step, *op->message, name)) return false;
    is_option |= OptionOf(*op, name.substr(name.find('.') + 1)) != nullptr;
  }
  return is_option;
}

absl::Status ApplyOptions(const v1::Program& program, const OptionTexts& options,
                          const Origin& origin, const ExternalRef& message,
                          Invocation& invocation) {
  constexpr size_t kMostOptions = 256;
  if (options.size() > kMostOptions)
    return Invalid("options: expected at most ", kMostOptions, ", got ", options.size());
  std::set<std::string_view> optional;
  for (const v1::Input& input : program.inputs()) {
    if (input.optional()) optional.insert(input.name());
  }
  OptionSetter setter(origin, invocation);
  for (int step = 0; step < program.steps_size(); ++step) {
    for (const auto& [option, name] : program.steps(step).options_from()) {
      const auto input = invocation.scope.find(name);
      if (input == invocation.scope.end() && optional.contains(name)) continue;
      const FieldDescriptor* field = OptionOf(invocation.steps[step].op, option);
      const auto texts = input != invocation.scope.end() ? TextsOf(input->second, *field, message)
                                                         : Invalid("expected that input, got none");
      const absl::Status status = texts.ok() ? setter.Set(step, field, *texts) : texts.status();
      if (!status.ok())
        return InContext(absl::StrCat("step ", step + 1, ": ", option, ", from ", Quoted(name)),
                         status);
    }
  }
  for (const auto& [name, text] :
       std::map<std::string, std::string>(options.begin(), options.end())) {
    const absl::Status status = setter.SetByName(name, text);
    if (!status.ok()) return InContext(absl::StrCat("the option ", Quoted(name)), status);
  }
  return absl::OkStatus();
}

}  // namespace tensord::engine
