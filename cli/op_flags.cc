#include "tensord/cli/op_flags.h"

#include "tensord/cli/op_syntax.h"
#include "tensord/proto/convert.h"

namespace tensord::cli {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::Message;
using google::protobuf::Reflection;

formats::Wanted WantedFor(const FieldDescriptor& operand) {
  const std::string& name = operand.name();
  if (name == "classes" || name == "counts" || name == "indices" || name == "lengths") {
    return {.kind = formats::Wanted::kIntegers, .vector = true};
  }
  const bool floats = operand.file() == v1::DetectOp::descriptor()->file() || name == "scales" ||
                      operand.containing_type() == v1::QuantizeOp::descriptor();
  return {.kind = floats ? formats::Wanted::kFloats : formats::Wanted::kAny,
          .vector = name == "scores" || name == "offset"};
}

absl::Status FillField(const std::string& text, const FieldDescriptor* field, Message& op) {
  if (!Holds<v1::Operand>(*field)) {
    return InContext(FlagName(*field), ParseAttribute(text, field, op));
  }
  TD_ASSIGN_OR_RETURN(dynamic_cast<v1::Operand&>(NextMessage(field, op)),
                      ParseOperand(text, WantedFor(*field)));
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<v1::Operand> ParseOperand(const std::string& text, const formats::Wanted& wanted) {
  if (formats::NamesTensorFile(text)) {
    TD_ASSIGN_OR_RETURN(HostTensor tensor, formats::ReadTensorFile(text, wanted));
    return Inline(std::move(tensor));
  }
  if (v1::Operand number; ParseNumber(text, number)) return number;
  TD_RETURN_IF_ERROR(CheckUtf8(text));
  return Stored(text);
}

std::vector<std::pair<std::string, v1::Operand*>> OperandsOf(Message& op) {
  const Reflection& reflection = *op.GetReflection();
  std::vector<const FieldDescriptor*> fields;
  reflection.ListFields(op, &fields);
  std::vector<std::pair<std::string, v1::Operand*>> operands;
  for (const FieldDescriptor* field : fields) {
    if (!Holds<v1::Operand>(*field)) continue;
    for (int i = 0; i < (field->is_repeated() ? reflection.FieldSize(op, field) : 1); ++i) {
      Message* operand = field->is_repeated() ? reflection.MutableRepeatedMessage(&op, field, i)
                                              : reflection.MutableMessage(&op, field);
      operands.emplace_back(field->name(), dynamic_cast<v1::Operand*>(operand));
    }
  }
  return operands;
}

OpFlags::OpFlags(CLI::App& app, const Descriptor& op) : op_(op) {
  for (int i = 0; i < op.field_count(); ++i) {
    const FieldDescriptor& field = *op.field(i);
    const std::string name = FlagName(field);
    const std::string help = FieldHelp(field);
    if (field.cpp_type() == FieldDescriptor::CPPTYPE_BOOL) {
      const std::string negation = field.has_presence() ? ",!--no-" + Dashed(field.name()) : "";
      app.add_flag_function(
          name + negation, [&on = switches_[i]](int64_t count) { on = count > 0; }, help);
      continue;
    }
    const bool positional = IsPositional(field);
    std::vector<std::string>& texts = texts_[i];
    CLI::Option* option =
        field.is_repeated()
            ? app.add_option(name, texts, help)->allow_extra_args(positional)
            : app.add_option_function<std::string>(
                  name, [&texts](const std::string& text) { texts = {text}; }, help);
    option->type_name(Syntax(field))->required(positional && from_list_on_.empty());
    if (positional && (field.is_repeated() || !from_list_on_.empty())) from_list_on_.push_back(i);
  }
}

absl::StatusOr<OpFlags::Texts> OpFlags::SharedOut() const {
  Texts texts = texts_;
  if (from_list_on_.empty()) return texts;
  std::vector<std::string>& list = texts[from_list_on_[0]];
  if (list.size() < from_list_on_.size()) {
    return Invalid(FlagName(*op_.field(from_list_on_[list.size()])), " is required");
  }
  for (size_t i = from_list_on_.size() - 1; i > 0; --i) {
    texts[from_list_on_[i]] = {list.back()};
    list.pop_back();
  }
  return texts;
}

absl::Status OpFlags::Fill(Message& op) const {
  for (const auto& [index, on] : switches_) {
    if (on) op.GetReflection()->SetBool(&op, op_.field(index), *on);
  }
  TD_ASSIGN_OR_RETURN(const Texts all, SharedOut());
  for (const auto& [index, texts] : all) {
    for (const std::string& text : texts) TD_RETURN_IF_ERROR(FillField(text, op_.field(index), op));
  }
  return absl::OkStatus();
}

}  // namespace tensord::cli
