// An op's attributes as text: on the command line, and in Open Inference parameters.
#pragma once

#include <absl/strings/numbers.h>
#include <google/protobuf/message.h>

#include "tensord/core/status.h"

namespace tensord {

template <typename Type>
bool Holds(const google::protobuf::FieldDescriptor& field) {
  return field.message_type() == Type::descriptor();
}

// A field may have a companion, which text sets through the field's own name. These give null if it
// has none. no_X, for a bool X that can be true by default.
const google::protobuf::FieldDescriptor* NegationOf(const google::protobuf::FieldDescriptor& field);
// more_X, for an operand X that can have a tensor for each level of a head.
const google::protobuf::FieldDescriptor* FurtherLevelsOf(
    const google::protobuf::FieldDescriptor& field);
bool IsCompanion(const google::protobuf::FieldDescriptor& field);
// Without companions.
std::vector<std::string> FieldNames(const google::protobuf::Descriptor& op);

// In lower case, with dashes for underscores.
std::string Dashed(const std::string& name);
// HEAD_YOLO_POSE is yolo-pose.
std::string ChoiceName(const google::protobuf::EnumValueDescriptor& value);
// Of one value, such as "WxH".
std::string Syntax(const google::protobuf::FieldDescriptor& field);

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

// The field's message, or a new one at its end if it is repeated.
google::protobuf::Message& NextMessage(const google::protobuf::FieldDescriptor* field,
                                       google::protobuf::Message& op);

// Sets a field that is no operand, or adds a list with commas to a repeated one.
absl::Status ParseAttribute(const std::string& text, const google::protobuf::FieldDescriptor* field,
                            google::protobuf::Message& op);

}  // namespace tensord
