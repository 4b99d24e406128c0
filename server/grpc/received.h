#pragma once

#include <google/protobuf/message.h>
#include <grpcpp/support/byte_buffer.h>

#include "tensord/proto/private_api/grpc_server.h"
#include "tensord/server/api/caller.h"

namespace tensord::server {

// A message as it came. gRPC is told not to inflate compressed ones, since it would do so without
// any limit.
struct Received {
  grpc::ByteBuffer bytes;
  bool compressed = false;
};

// Parses a request, but leaves the data of its large operands in gRPC's buffers, so that the data
// is copied only once on its way to the device. Such a tensor gets a note of where its data is, and
// each raw_input_contents of an Open Inference request becomes a serialized Tensor with such a
// note. Returns the memory for DataLeftIn(), or null for a short message. The caller is charged for
// the rest of the message before it is parsed.
absl::StatusOr<engine::ExternalRef> ParseLeavingData(const Received& received, const Caller& caller,
                                                     google::protobuf::Message& request);

}  // namespace tensord::server

template <>
class grpc::SerializationTraits<tensord::server::Received> {
 public:
  static Status Deserialize(auto buffer, tensord::server::Received* received) {
    received->compressed = tensord::private_api::IsCompressed(buffer);
    return SerializationTraits<ByteBuffer>::Deserialize(buffer, &received->bytes);
  }
};
