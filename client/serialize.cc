#include "tensord/client/serialize.h"

#include "tensord/proto/convert.h"

namespace tensord::internal {

absl::StatusOr<grpc::ByteBuffer> Serialize(const MessageRef& request) {
  const auto bytes = static_cast<int64_t>(request->ByteSizeLong());
  if (bytes > kMaxInlineBytes) {
    return absl::ResourceExhaustedError(absl::StrCat("expected a request of under 2 GiB, got ",
                                                     BytesText(bytes),
                                                     "; put the tensor, then use its name"));
  }
  return SerializeLending(request, bytes);
}

}  // namespace tensord::internal
