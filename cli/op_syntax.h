// How an op's fields are spelt and described, from its message and the comments in the protocol.
#pragma once

#include "tensord/proto/op_text.h"

namespace tensord::cli {

using google::protobuf::FieldDescriptor;

bool IsPositional(const FieldDescriptor& field);
// "INPUT" or "--keep-dims".
std::string FlagName(const FieldDescriptor& field);
std::string FieldHelp(const FieldDescriptor& field);

// These two take a field of v1::Op.
std::string OpSummary(const FieldDescriptor& kind);
// The name of the family that starts with this op, or nothing.
std::string FamilyStartingAt(const FieldDescriptor& kind);

}  // namespace tensord::cli
