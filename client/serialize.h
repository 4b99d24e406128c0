// Internal to the library.
#pragma once

#include <memory>

#include <google/protobuf/message.h>
#include <grpcpp/support/byte_buffer.h>

#include "tensord/core/status.h"

namespace tensord::internal {

using MessageRef = std::shared_ptr<const google::protobuf::Message>;

// The bytes of a request. They point into its large tensors, and so hold a reference to it.
absl::StatusOr<grpc::ByteBuffer> Serialize(const MessageRef& request);

}  // namespace tensord::internal
