// How an op's fields are spelt and described, from its message and the comments in the protocol.
#pragma once

#include <google/protobuf/descriptor.h>

namespace tensord::cli {

using google::protobuf::FieldDescriptor;

template <typename Type>
bool Holds(const FieldDescriptor& field) {
  return field.message_type() == Type::descriptor();
}

// In lower case, with dashes for underscores.
std::string Dashed(const std::string& name);

bool IsPositional(const FieldDescriptor& field);
// "INPUT" or "--keep-dims".
std::string FlagName(const FieldDescriptor& field);
// HEAD_YOLO_POSE is yolo-pose.
std::string ChoiceName(const google::protobuf::EnumValueDescriptor& value);
// Of one value, such as "WxH".
std::string Syntax(const FieldDescriptor& field);
std::string FieldHelp(const FieldDescriptor& field);

// These two take a field of v1::Op.
std::string OpSummary(const FieldDescriptor& kind);
// The name of the family that starts with this op, or nothing.
std::string FamilyStartingAt(const FieldDescriptor& kind);

}  // namespace tensord::cli
