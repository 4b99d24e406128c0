// Internal to the project: serialises a message for gRPC without copying its tensors.
#pragma once

#include <algorithm>
#include <memory>
#include <vector>

#include <google/protobuf/io/zero_copy_stream.h>
#include <google/protobuf/message.h>
#include <grpcpp/support/byte_buffer.h>

namespace tensord::internal {

using MessageRef = std::shared_ptr<const google::protobuf::Message>;

// Protobuf copies a field that fits the block, and hands a longer one to WriteAliasedRaw().
class SliceWriter final : public google::protobuf::io::ZeroCopyOutputStream {
 public:
  SliceWriter(MessageRef message, int64_t total) : message_(std::move(message)), total_(total) {}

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
        new MessageRef(message_));
    written_ += size;
    return true;
  }

  int64_t ByteCount() const override { return written_; }
  grpc::ByteBuffer bytes() const { return {slices_.data(), slices_.size()}; }

 private:
  const MessageRef message_;
  const int64_t total_;
  std::vector<grpc::Slice> slices_;
  int64_t written_ = 0;
};

// `bytes` is what ByteSizeLong() has just returned. The result points into the message's long
// fields, and so holds a reference to it.
inline grpc::ByteBuffer SerializeLending(const MessageRef& message, int64_t bytes) {
  SliceWriter writer(message, bytes);
  {
    google::protobuf::io::CodedOutputStream output(&writer);
    output.EnableAliasing(true);
    message->SerializeWithCachedSizes(&output);
  }
  return writer.bytes();
}

}  // namespace tensord::internal
