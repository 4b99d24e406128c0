#include "tensord/client/serialize.h"

#include <google/protobuf/io/zero_copy_stream.h>

#include "tensord/proto/convert.h"

namespace tensord::internal {
namespace {

// Protobuf copies a field that fits the block, and hands a longer one to WriteAliasedRaw().
class SliceWriter final : public google::protobuf::io::ZeroCopyOutputStream {
 public:
  SliceWriter(MessageRef request, int64_t total) : request_(std::move(request)), total_(total) {}

  bool Next(void** data, int* size) override {
    constexpr int64_t kBlockBytes = 32 << 10;
    *size = static_cast<int>(std::clamp<int64_t>(total_ - written_, 64, kBlockBytes));
    *data = const_cast<uint8_t*>(slices_.emplace_back(static_cast<size_t>(*size)).begin());
    written_ += *size;
    return true;
  }

  void BackUp(int count) override {
    if (count == 0) return;
    slices_.back() = slices_.back().sub(0, slices_.back().size() - count);
    written_ -= count;
  }

  bool AllowsAliasing() const override { return true; }
  bool WriteAliasedRaw(const void* data, int size) override {
    slices_.emplace_back(
        const_cast<void*>(data), size, [](void* held) { delete static_cast<MessageRef*>(held); },
        new MessageRef(request_));
    written_ += size;
    return true;
  }

  int64_t ByteCount() const override { return written_; }
  grpc::ByteBuffer bytes() const { return {slices_.data(), slices_.size()}; }

 private:
  const MessageRef request_;
  const int64_t total_;
  std::vector<grpc::Slice> slices_;
  int64_t written_ = 0;
};

}  // namespace

absl::StatusOr<grpc::ByteBuffer> Serialize(const MessageRef& request) {
  const auto bytes = static_cast<int64_t>(request->ByteSizeLong());
  if (bytes > kMaxInlineBytes) {
    return absl::ResourceExhaustedError(absl::StrCat("expected a request of under 2 GiB, got ",
                                                     BytesText(bytes),
                                                     "; put the tensor, then use its name"));
  }
  SliceWriter writer(request, bytes);
  {
    google::protobuf::io::CodedOutputStream output(&writer);
    output.EnableAliasing(true);
    request->SerializeWithCachedSizes(&output);
  }
  return writer.bytes();
}

}  // namespace tensord::internal
