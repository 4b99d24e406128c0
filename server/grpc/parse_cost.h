// Two bytes on the wire can become hundreds in a parsed message. So a request is measured first, by
// a walk over its bytes that allocates nothing.
#pragma once

#include <optional>

#include <google/protobuf/descriptor.h>
#include <google/protobuf/io/coded_stream.h>

#include "tensord/core/status.h"

namespace tensord::server {

// Only fields of at least this length are searched for tensor data to leave in the message.
inline constexpr int kLeastToLeave = 64 << 10;

// Whether this field of a message of `type` is tensor data that stays in the received bytes.
// `in_operand` says whether that message is a field of an Operand.
bool StaysInMessage(const google::protobuf::Descriptor& type, int field, int length,
                    bool in_operand);

struct ParseCost {
  // An upper estimate for the parsed message, and for the copies that handlers make of its fields.
  int64_t bytes = 0;
  bool leaves_data = false;  // Some field stays in the received message.
  // The error for the first list that is longer than the protocol allows.
  absl::Status too_long;
};

// Reads up to the input's limit. Returns nullopt if the bytes are not a valid message of `type`.
std::optional<ParseCost> MeasureRequest(google::protobuf::io::CodedInputStream& input,
                                        const google::protobuf::Descriptor& type);

}  // namespace tensord::server
