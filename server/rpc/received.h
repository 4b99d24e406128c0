#pragma once

#include <google/protobuf/message.h>
#include <grpcpp/support/byte_buffer.h>

#include "tensord/server/runtime/region.h"

namespace tensord::server {

// Parses a request, but leaves the data of its large operands in gRPC's buffers, from where it is
// copied once, toward the device. Returns the region for DataLeftIn(), or null if nothing is left.
// Each raw_input_contents of an Open Inference request becomes a serialized Tensor with such a
// note.
absl::StatusOr<RegionRef> ParseLeavingData(const grpc::ByteBuffer& bytes,
                                           google::protobuf::Message& request);

}  // namespace tensord::server
