#include "tensord/server/grpc/inflate.h"

#include <zlib.h>

#include <climits>

#include <absl/cleanup/cleanup.h>

namespace tensord::server {

absl::StatusOr<grpc::ByteBuffer> Inflate(const grpc::ByteBuffer& compressed, const Caller& caller) {
  constexpr int kGzipOrZlib = 32;
  constexpr size_t kBlockBytes = 64 << 10;
  std::vector<grpc::Slice> input;
  z_stream stream = {};
  if (!compressed.Dump(&input).ok() || inflateInit2(&stream, MAX_WBITS + kGzipOrZlib) != Z_OK) {
    return absl::ResourceExhaustedError("the host is out of memory");
  }
  const absl::Cleanup end = [&] { inflateEnd(&stream); };

  std::vector<grpc::Slice> output;
  auto next = input.begin();
  for (int result = Z_OK; result != Z_STREAM_END;) {
    for (; stream.avail_in == 0 && next != input.end(); ++next) {
      stream.next_in = const_cast<uint8_t*>(next->begin());
      stream.avail_in = next->size();
    }
    if (stream.avail_out == 0) {
      if (stream.total_out >= INT_MAX) {
        return absl::ResourceExhaustedError(
            "expected a request of under 2 GiB, got one that inflates to more");
      }
      TD_RETURN_IF_ERROR(engine::Check(caller.interrupt));
      TD_RETURN_IF_ERROR(caller.origin.Hold(kBlockBytes, "inflating the request"));
      stream.next_out = const_cast<uint8_t*>(output.emplace_back(kBlockBytes).begin());
      stream.avail_out = kBlockBytes;
    }
    result = inflate(&stream, Z_NO_FLUSH);
    if (result != Z_OK && result != Z_STREAM_END) {
      return Invalid("expected a compressed request, got one that is damaged or cut off");
    }
  }
  output.back() = output.back().sub(0, kBlockBytes - stream.avail_out);
  return grpc::ByteBuffer(output.data(), output.size());
}

}  // namespace tensord::server
