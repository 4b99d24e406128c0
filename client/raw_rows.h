// Internal: moves results that came as RawRows into the repeated fields that callers read.
#pragma once

#include <google/protobuf/message.h>

namespace tensord::internal {

// Does nothing to a response that cannot hold RawRows.
void UnpackRawRows(google::protobuf::Message& response);

}  // namespace tensord::internal
