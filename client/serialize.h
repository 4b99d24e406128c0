// Internal to the library.
#pragma once

#include "tensord/core/status.h"
#include "tensord/proto/slice_writer.h"

namespace tensord::internal {

// The bytes of a request. They point into its large tensors, and so hold a reference to it.
absl::StatusOr<grpc::ByteBuffer> Serialize(const MessageRef& request);

}  // namespace tensord::internal
