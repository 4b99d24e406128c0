// Internal to the library.
#pragma once

#include "tensord/core/status.h"
#include "tensord/proto/slice_writer.h"

namespace tensord::internal {

// Serializes a request without copying its large tensors. The result points into them, and so holds
// a reference to the request.
absl::StatusOr<grpc::ByteBuffer> Serialize(const MessageRef& request);

}  // namespace tensord::internal
