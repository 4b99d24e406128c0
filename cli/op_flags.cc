#include "tensord/cli/op_flags.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include "tensord/cli/op_syntax.h"
#include "tensord/formats/tensor_file.h"
#include "tensord/proto/convert.h"

namespace tensord::cli {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::Message;
using google::protobuf::Reflection;

// Into an Operand or a Scalar.
template <typename Holder>
bool ParseNumber(const std::string& text, Holder& holder) {
  if (int64_t integer = 0; absl::SimpleAtoi(text, &integer)) {
    holder.set_integer(integer);
    return true;
  }
  double number = 0;
  if (!absl::SimpleAtod(text, &number)) return false;
  holder.set_number(number);
  return true;
}

bool ParseInto(const std::string& text, Message& message) {
  if (auto* size = dynamic_cast<v1::Size*>(&message)) {
    const std::vector<std::string> sides = absl::StrSplit(text, absl::ByAnyChar("xX"));
    int32_t width = 0;
    int32_t height = 0;
    const bool valid = sides.size() == 2 && absl::SimpleAtoi(sides[0], &width) &&
                       absl::SimpleAtoi(sides[1], &height);
    size->set_width(width);
    size->set_height(height);
    return valid;
  }
  if (auto* point = dynamic_cast<v1::Point*>(&message)) {
    const std::vector<std::string> parts = absl::StrSplit(text, ',');
    float x = 0;
    float y = 0;
    const bool valid =
        parts.size() == 2 && absl::SimpleAtof(parts[0], &x) && absl::SimpleAtof(parts[1], &y);
    point->set_x(x);
    point->set_y(y);
    return valid;
  }
  if (auto* scalar = dynamic_cast<v1::Scalar*>(&message)) {
    return ParseNumber(text == "true" ? "1" : (text == "false" ? "0" : text), *scalar);
  }
  if (text == "none") return true;
  if (auto* cap = dynamic_cast<v1::Cap*>(&message)) {
    int64_t value = 0;
    const bool valid = absl::SimpleAtoi(text, &value);
    cap->set_value(value);
    return valid;
  }
  float value = 0;
  const bool valid = absl::SimpleAtof(text, &value);
  dynamic_cast<v1::Threshold&>(message).set_value(value);
  return valid;
}

Message& NextMessage(const FieldDescriptor* field, Message& op) {
  const Reflection& reflection = *op.GetReflection();
  return field->is_repeated() ? *reflection.AddMessage(&op, field)
                              : *reflection.MutableMessage(&op, field);
}

// Sets the field, or adds to it if it is repeated.
bool ParseField(const std::string& text, const FieldDescriptor* field, Message& op) {
  const Reflection& reflection = *op.GetReflection();
  const auto parse = [&]<typename T>(bool (*read)(absl::string_view, T*), auto set, auto add) {
    T value = 0;
    if (!read(text, &value)) return false;
    (reflection.*(field->is_repeated() ? add : set))(&op, field, value);
    return true;
  };
  switch (field->cpp_type()) {
    case FieldDescriptor::CPPTYPE_MESSAGE:
      return ParseInto(text, NextMessage(field, op));
    case FieldDescriptor::CPPTYPE_ENUM:
      for (int i = 1; i < field->enum_type()->value_count(); ++i) {
        const auto* choice = field->enum_type()->value(i);
        if (Dashed(ChoiceName(*choice)) != Dashed(text)) continue;
        reflection.SetEnum(&op, field, choice);
        return true;
      }
      return false;
    case FieldDescriptor::CPPTYPE_FLOAT:
      return parse(absl::SimpleAtof, &Reflection::SetFloat, &Reflection::AddFloat);
    case FieldDescriptor::CPPTYPE_DOUBLE:
      return parse(absl::SimpleAtod, &Reflection::SetDouble, &Reflection::AddDouble);
    case FieldDescriptor::CPPTYPE_INT64:
      return parse(absl::SimpleAtoi<int64_t>, &Reflection::SetInt64, &Reflection::AddInt64);
    case FieldDescriptor::CPPTYPE_UINT64:
      return parse(absl::SimpleAtoi<uint64_t>, &Reflection::SetUInt64, &Reflection::AddUInt64);
    default:
      return parse(absl::SimpleAtoi<int32_t>, &Reflection::SetInt32, &Reflection::AddInt32);
  }
}

absl::Status FillField(const std::string& text, const FieldDescriptor* field, Message& op) {
  if (Holds<v1::Operand>(*field)) {
    TD_ASSIGN_OR_RETURN(dynamic_cast<v1::Operand&>(NextMessage(field, op)), ParseOperand(text));
    return absl::OkStatus();
  }
  std::vector<std::string> items = {text};
  if (field->is_repeated() && !Holds<v1::Point>(*field)) items = absl::StrSplit(text, ',');
  if (field->is_repeated() && text.empty()) items.clear();
  for (const std::string& item : items) {
    if (!ParseField(item, field, op)) {
      return Invalid(FlagName(*field), ": expected ", Syntax(*field), ", got ", Quoted(item));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<v1::Operand> ParseOperand(const std::string& text) {
  if (formats::NamesTensorFile(text)) {
    TD_ASSIGN_OR_RETURN(HostTensor tensor, formats::ReadTensorFile(text));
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
