#pragma once

#include <grpcpp/support/byte_buffer.h>

#include "tensord/server/api/caller.h"

namespace tensord::server {

// For gRPC's gzip and deflate encodings. The caller is charged for the result as it grows.
absl::StatusOr<grpc::ByteBuffer> Inflate(const grpc::ByteBuffer& compressed, const Caller& caller);

}  // namespace tensord::server
