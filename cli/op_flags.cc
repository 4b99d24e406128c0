#include "tensord/cli/op_flags.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <google/protobuf/descriptor.pb.h>

#include "tensord/formats/file.h"
#include "tensord/formats/npy.h"
#include "tensord/proto/convert.h"

extern "C" const char tensord_descriptors_begin[], tensord_descriptors_end[];

namespace tensord::cli {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::EnumValueDescriptor;
using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

// The same message, with its comments.
const Descriptor& Commented(const Descriptor& message) {
  static const auto* const pool = [] {
    google::protobuf::FileDescriptorSet files;
    files.ParseFromArray(tensord_descriptors_begin,
                         static_cast<int>(tensord_descriptors_end - tensord_descriptors_begin));
    auto* built = new google::protobuf::DescriptorPool;
    for (const auto& file : files.file()) built->BuildFile(file);
    return built;
  }();
  return *pool->FindMessageTypeByName(message.full_name());
}

template <typename Declaration>
std::string CommentOn(const Declaration& declaration) {
  google::protobuf::SourceLocation location;
  declaration.GetSourceLocation(&location);
  return absl::StrJoin(
      absl::StrSplit(location.leading_comments, absl::ByAnyChar(" \n"), absl::SkipEmpty()), " ");
}

template <typename Type>
bool Holds(const FieldDescriptor& field) {
  return field.message_type() == Type::descriptor();
}

std::string Dashed(const std::string& name) {
  return absl::StrReplaceAll(absl::AsciiStrToLower(name), {{"_", "-"}});
}

bool IsPositional(const FieldDescriptor& field) {
  return Holds<v1::Operand>(field) && !field.has_optional_keyword();
}

std::string FlagName(const FieldDescriptor& field) {
  return IsPositional(field) ? absl::AsciiStrToUpper(field.name()) : "--" + Dashed(field.name());
}

// HEAD_YOLO_POSE is yolo-pose.
std::string ChoiceName(const EnumValueDescriptor& value) {
  const size_t prefix = value.type()->value(0)->name().rfind('_') + 1;
  return Dashed(value.name().substr(prefix));
}

std::string Syntax(const FieldDescriptor& field) {
  if (const auto* choices = field.enum_type()) {
    std::vector<std::string> names;
    for (int i = 1; i < choices->value_count(); ++i)
      names.push_back(ChoiceName(*choices->value(i)));
    return absl::StrJoin(names, "|");
  }
  if (Holds<v1::Operand>(field)) return "OPERAND";
  if (Holds<v1::Size>(field)) return "WxH";
  if (Holds<v1::Point>(field)) return "X,Y";
  if (Holds<v1::Cap>(field)) return "INTEGER|none";
  if (Holds<v1::Threshold>(field)) return "NUMBER|none";
  return field.cpp_type() == FieldDescriptor::CPPTYPE_FLOAT ? "NUMBER" : "INTEGER";
}

// A number, a file with a known extension, or else a stored name.
absl::StatusOr<v1::Operand> ParseOperand(const std::string& text) {
  if (formats::HasExtension(text, ".npy")) {
    TD_ASSIGN_OR_RETURN(HostTensor tensor, formats::ReadNpy(text));
    return Inline(std::move(tensor));
  }
  if (float number = 0; absl::SimpleAtof(text, &number)) {
    return Inline(
        {TensorSpec(), std::string(reinterpret_cast<const char*>(&number), sizeof(number))});
  }
  TD_RETURN_IF_ERROR(CheckUtf8(text));
  return Stored(text);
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
  const google::protobuf::Reflection& reflection = *op.GetReflection();
  const bool repeated = field->is_repeated();
  if (field->message_type() != nullptr) {
    return ParseInto(text, repeated ? *reflection.AddMessage(&op, field)
                                    : *reflection.MutableMessage(&op, field));
  }
  if (const auto* choices = field->enum_type()) {
    for (int i = 1; i < choices->value_count(); ++i) {
      if (ChoiceName(*choices->value(i)) == text) reflection.SetEnum(&op, field, choices->value(i));
    }
    return reflection.GetEnumValue(op, field) != 0;
  }
  if (field->cpp_type() == FieldDescriptor::CPPTYPE_FLOAT) {
    float value = 0;
    if (!absl::SimpleAtof(text, &value)) return false;
    repeated ? reflection.AddFloat(&op, field, value) : reflection.SetFloat(&op, field, value);
    return true;
  }
  int32_t value = 0;
  if (!absl::SimpleAtoi(text, &value)) return false;
  repeated ? reflection.AddInt32(&op, field, value) : reflection.SetInt32(&op, field, value);
  return true;
}

absl::Status FillField(const std::string& text, const FieldDescriptor* field, Message& op) {
  if (Holds<v1::Operand>(*field)) {
    auto& operand = dynamic_cast<v1::Operand&>(*op.GetReflection()->MutableMessage(&op, field));
    TD_ASSIGN_OR_RETURN(operand, ParseOperand(text));
    return absl::OkStatus();
  }
  std::vector<std::string> items = {text};
  if (field->is_repeated() && !Holds<v1::Point>(*field)) items = absl::StrSplit(text, ',');
  for (const std::string& item : items) {
    if (!ParseField(item, field, op)) {
      return Invalid(FlagName(*field), ": expected ", Syntax(*field), ", got ", Quoted(item));
    }
  }
  return absl::OkStatus();
}

}  // namespace

std::string OpSummary(const Descriptor& op) { return CommentOn(Commented(op)); }

std::vector<std::pair<std::string, v1::Operand*>> OperandsOf(Message& op) {
  std::vector<const FieldDescriptor*> fields;
  op.GetReflection()->ListFields(op, &fields);
  std::vector<std::pair<std::string, v1::Operand*>> operands;
  for (const FieldDescriptor* field : fields) {
    if (!Holds<v1::Operand>(*field)) continue;
    operands.emplace_back(
        field->name(), dynamic_cast<v1::Operand*>(op.GetReflection()->MutableMessage(&op, field)));
  }
  return operands;
}

OpFlags::OpFlags(CLI::App& app, const Descriptor& op) : op_(op) {
  for (int i = 0; i < op.field_count(); ++i) {
    const FieldDescriptor& field = *op.field(i);
    const std::string name = FlagName(field);
    const std::string help = CommentOn(*Commented(op).field(i));
    if (field.cpp_type() == FieldDescriptor::CPPTYPE_BOOL) {
      const std::string negation = field.has_presence() ? ",!--no-" + Dashed(field.name()) : "";
      app.add_flag_function(
          name + negation, [&on = switches_[i]](int64_t count) { on = count > 0; }, help);
      continue;
    }
    std::vector<std::string>& texts = texts_[i];
    CLI::Option* option =
        field.is_repeated()
            ? app.add_option(name, texts, help)->allow_extra_args(false)
            : app.add_option_function<std::string>(
                  name, [&texts](const std::string& text) { texts = {text}; }, help);
    option->type_name(Syntax(field))->required(IsPositional(field));
  }
}

absl::Status OpFlags::Fill(Message& op) const {
  for (const auto& [index, on] : switches_) {
    if (on) op.GetReflection()->SetBool(&op, op_.field(index), *on);
  }
  for (const auto& [index, texts] : texts_) {
    for (const std::string& text : texts) TD_RETURN_IF_ERROR(FillField(text, op_.field(index), op));
  }
  return absl::OkStatus();
}

}  // namespace tensord::cli
