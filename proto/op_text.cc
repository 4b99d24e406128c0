#include "tensord/proto/op_text.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

#include "tensord/core/nearest.h"
#include "tensord/proto/convert.h"
#include "tensord/v1/detection_ops.pb.h"

namespace tensord {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using google::protobuf::Reflection;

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
        field->is_repeated() ? reflection.AddEnum(&op, field, choice)
                             : reflection.SetEnum(&op, field, choice);
        return true;
      }
      return false;
    case FieldDescriptor::CPPTYPE_BOOL:
      if (!parse(absl::SimpleAtob, &Reflection::SetBool, &Reflection::AddBool)) return false;
      if (const FieldDescriptor* negation = NegationOf(*field))
        reflection.SetBool(&op, negation, !reflection.GetBool(op, field));
      return true;
    case FieldDescriptor::CPPTYPE_STRING:
      if (!IsUtf8(text)) return false;
      reflection.SetString(&op, field, text);
      return true;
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

std::vector<std::string> ChoicesOf(const FieldDescriptor& field) {
  std::vector<std::string> names;
  for (int i = 1; field.enum_type() != nullptr && i < field.enum_type()->value_count(); ++i) {
    names.push_back(ChoiceName(*field.enum_type()->value(i)));
  }
  return names;
}

// Such as 5000000000, where 32 bits must hold it.
bool IsNumberOutOfRange(const std::string& text, const FieldDescriptor& field) {
  const bool integer_field = Syntax(field).starts_with("INTEGER");
  return integer_field && !text.empty() && text != "-" &&
         text.find_first_not_of("0123456789", text[0] == '-' ? 1 : 0) == std::string::npos;
}

}  // namespace

const FieldDescriptor* NegationOf(const FieldDescriptor& field) {
  return field.containing_type()->FindFieldByName("no_" + field.name());
}

const FieldDescriptor* FurtherLevelsOf(const FieldDescriptor& field) {
  return field.containing_type()->FindFieldByName("more_" + field.name());
}

bool IsCompanion(const FieldDescriptor& field) {
  return field.name().starts_with("no_") || field.name().starts_with("more_");
}

std::vector<std::string> FieldNames(const google::protobuf::Descriptor& op) {
  std::vector<std::string> names;
  for (int i = 0; i < op.field_count(); ++i) {
    if (!IsCompanion(*op.field(i))) names.push_back(op.field(i)->name());
  }
  return names;
}

std::string Dashed(const std::string& name) {
  return absl::StrReplaceAll(absl::AsciiStrToLower(name), {{"_", "-"}});
}

std::string ChoiceName(const google::protobuf::EnumValueDescriptor& value) {
  const std::string name = value.name().substr(value.type()->value(0)->name().rfind('_') + 1);
  return value.type() == v1::DType_descriptor() ? absl::AsciiStrToLower(name) : Dashed(name);
}

std::string Syntax(const FieldDescriptor& field) {
  if (field.enum_type() != nullptr) return absl::StrJoin(ChoicesOf(field), "|");
  if (Holds<v1::Operand>(field)) return "OPERAND";
  if (Holds<v1::Size>(field)) return "WxH";
  if (Holds<v1::Point>(field)) return "X,Y";
  if (Holds<v1::Cap>(field)) return "INTEGER|none";
  if (Holds<v1::Threshold>(field)) return "NUMBER|none";
  if (field.type() == FieldDescriptor::TYPE_BOOL) return "true|false";
  if (field.type() == FieldDescriptor::TYPE_STRING) return "NAME";
  const bool real = Holds<v1::Scalar>(field) || field.type() == FieldDescriptor::TYPE_FLOAT ||
                    field.type() == FieldDescriptor::TYPE_DOUBLE;
  return real ? "NUMBER" : "INTEGER";
}

Message& NextMessage(const FieldDescriptor* field, Message& op) {
  const Reflection& reflection = *op.GetReflection();
  return field->is_repeated() ? *reflection.AddMessage(&op, field)
                              : *reflection.MutableMessage(&op, field);
}

absl::Status ParseAttribute(const std::string& text, const FieldDescriptor* field, Message& op) {
  const FieldDescriptor* vertical = field->containing_type()->FindFieldByName(field->name() + "_y");
  if (const size_t comma = text.find(','); vertical != nullptr && comma != std::string::npos) {
    TD_RETURN_IF_ERROR(ParseAttribute(text.substr(0, comma), field, op));
    return ParseAttribute(text.substr(comma + 1), vertical, op);
  }
  std::vector<std::string> items = {text};
  if (field->is_repeated() && !Holds<v1::Point>(*field)) items = absl::StrSplit(text, ',');
  if (field->is_repeated() && text.empty()) items.clear();
  for (const std::string& item : items) {
    if (ParseField(item, field, op)) continue;
    if (IsNumberOutOfRange(item, *field)) {
      const bool is_unsigned = field->cpp_type() == FieldDescriptor::CPPTYPE_UINT64;
      return Invalid("expected an integer ", is_unsigned ? "from 0 " : "", "that fits in ",
                     field->cpp_type() == FieldDescriptor::CPPTYPE_INT32 ? 32 : 64, " bits, got ",
                     Quoted(item), ", which is out of range");
    }
    return Invalid("expected ", Syntax(*field), ", got ", Quoted(item),
                   DidYouMean(item, ChoicesOf(*field)));
  }
  return absl::OkStatus();
}

}  // namespace tensord
