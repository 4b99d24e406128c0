#pragma once

#include <string>

#include <google/protobuf/stubs/common.h>
#include <google/protobuf/wire_format_lite.h>

namespace tensord::private_api {

// Reads, skips and writes single fields. The public interface parses only whole messages, which
// copies their tensors and allocates before the size is known.
using WireFormat = google::protobuf::internal::WireFormatLite;

// Protobuf's own test of a string field. The public interface reports a failure only in its log,
// while the message is serialised.
inline bool IsValidStringField(const std::string& text) {
  return google::protobuf::internal::IsStructurallyValidUTF8(text);
}

}  // namespace tensord::private_api
