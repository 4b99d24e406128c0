#include "tensord/server/grpc/received.h"

#include <climits>
#include <cstring>

#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <grpcpp/support/proto_buffer_reader.h>

#include "inference/grpc_service.pb.h"
#include "tensord/engine/device/upload.h"
#include "tensord/proto/private_api/protobuf.h"
#include "tensord/server/grpc/inflate.h"
#include "tensord/server/grpc/parse_cost.h"
#include "tensord/server/grpc/stream_copy.h"
#include "tensord/v1/service.pb.h"

namespace tensord::server {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;
using google::protobuf::io::CodedInputStream;
using google::protobuf::io::CodedOutputStream;
using Wire = private_api::WireFormat;

class ReceivedMessage final : public engine::ExternalMemory {
 public:
  ReceivedMessage(std::vector<grpc::Slice> slices, int64_t size)
      : ExternalMemory(size), slices_(std::move(slices)) {
    int64_t end = 0;
    for (const grpc::Slice& slice : slices_) ends_.push_back(end += std::ssize(slice));
  }

  absl::Status Read(engine::Lane& lane, int64_t offset, int64_t bytes,
                    void* destination) const override {
    const bool staged = !lane.staging().uploads.empty();
    return UploadFrom(lane, destination, bytes, [&](int64_t done, std::span<char> part) {
      CopyOut(offset + done, part, staged);
      return absl::OkStatus();
    });
  }

  bool CopyToHost(int64_t offset, std::span<char> part) const override {
    CopyOut(offset, part, false);
    return true;
  }

 private:
  void CopyOut(int64_t offset, std::span<char> part, bool staged) const {
    for (auto i = std::ranges::upper_bound(ends_, offset) - ends_.begin(); !part.empty(); ++i) {
      const int64_t left = ends_[i] - offset;
      const int64_t length = std::min(left, std::ssize(part));
      if (staged) {
        StreamCopy(part.data(), slices_[i].end() - left, length);
      } else {
        std::memcpy(part.data(), slices_[i].end() - left, length);
      }
      part = part.subspan(length);
      offset += length;
    }
  }

  const std::vector<grpc::Slice> slices_;
  std::vector<int64_t> ends_;
};

// Writes the field that tells where the data is.
bool NoteAndSkip(CodedInputStream& input, int length, CodedOutputStream& output) {
  Wire::WriteFixed64(engine::kLeftInMessageField,
                     engine::PackedRange(input.CurrentPosition(), length), &output);
  return input.Skip(length);
}

bool IsInference(const Descriptor& type) {
  return &type == inference::ModelInferRequest::descriptor();
}

// Appends the fields up to the input's limit, with a note in place of an operand's large data.
// The depth is bounded because no message of the protocol holds its own type.
bool CopyFields(CodedInputStream& input, const Descriptor& type, bool in_operand,
                std::string& copy) {
  google::protobuf::io::StringOutputStream sink(&copy);
  CodedOutputStream output(&sink);
  while (input.BytesUntilLimit() > 0) {
    const uint32_t tag = input.ReadTag();
    if (Wire::GetTagWireType(tag) != Wire::WIRETYPE_LENGTH_DELIMITED) {
      if (!Wire::SkipField(&input, tag, &output)) return false;
      continue;
    }
    int length = 0;
    if (!input.ReadVarintSizeAsInt(&length) || length > input.BytesUntilLimit()) return false;
    const int number = Wire::GetTagFieldNumber(tag);
    const FieldDescriptor* large =
        length < kLeastToLeave ? nullptr : type.FindFieldByNumber(number);
    std::string value;
    if (StaysInMessage(type, number, length, in_operand)) {
      // Still write the field, without the data, so that it overrides any earlier occurrence as the
      // data would have.
      google::protobuf::io::StringOutputStream value_sink(&value);
      CodedOutputStream in_value(&value_sink);
      if (!NoteAndSkip(input, length, IsInference(type) ? in_value : output)) return false;
    } else if (large != nullptr && large->message_type() != nullptr) {
      const CodedInputStream::Limit outer = input.PushLimit(length);
      if (!CopyFields(input, *large->message_type(), &type == v1::Operand::descriptor(), value)) {
        return false;
      }
      input.PopLimit(outer);
    } else if (!input.ReadString(&value, length)) {
      return false;
    }
    output.WriteTag(tag);
    output.WriteVarint32(value.size());
    output.WriteString(value);
  }
  return true;
}

// The reader takes a pointer that is not const, and only reads.
grpc::ProtoBufferReader ReaderOf(const grpc::ByteBuffer& bytes) {
  return grpc::ProtoBufferReader(const_cast<grpc::ByteBuffer*>(&bytes));
}

absl::Status Malformed(const Descriptor& type, int64_t size) {
  return Invalid("expected a ", type.full_name(), ", got ", size, " bytes that are not one");
}

// Even a short message is walked, since protobuf reserves room for whatever length a field claims.
absl::StatusOr<ParseCost> HoldParsed(const grpc::ByteBuffer& bytes, const Descriptor& type,
                                     const engine::Origin& origin) {
  // Below this cost, a list that is too long is parsed anyway and left to the handler, which can
  // fail one job without failing the whole batch.
  constexpr int64_t kMostToSpendOnRefusal = 16 << 20;
  const auto size = static_cast<int>(bytes.Length());
  grpc::ProtoBufferReader reader = ReaderOf(bytes);
  CodedInputStream input(&reader);
  input.PushLimit(size);
  const std::optional<ParseCost> cost = MeasureRequest(input, type);
  if (!cost) return Malformed(type, size);
  if (cost->bytes > kMostToSpendOnRefusal) TD_RETURN_IF_ERROR(cost->too_long);
  TD_RETURN_IF_ERROR(origin.Hold(cost->bytes, "the parsed request"));
  return *cost;
}

}  // namespace

absl::StatusOr<engine::ExternalRef> ParseLeavingData(const Received& received, const Caller& caller,
                                                     google::protobuf::Message& request) {
  if (received.compressed) {
    TD_ASSIGN_OR_RETURN(const grpc::ByteBuffer inflated, Inflate(received.bytes, caller));
    return ParseLeavingData({inflated}, caller, request);
  }
  const grpc::ByteBuffer& bytes = received.bytes;
  const auto size = static_cast<int64_t>(bytes.Length());
  if (size >= INT_MAX) {
    return absl::ResourceExhaustedError(
        absl::StrCat("expected a request of under 2 GiB, got ", BytesText(size)));
  }
  const Descriptor& type = *request.GetDescriptor();
  TD_ASSIGN_OR_RETURN(const ParseCost cost, HoldParsed(bytes, type, caller.origin));
  grpc::ProtoBufferReader reader = ReaderOf(bytes);
  if (!reader.status().ok()) return Malformed(type, size);
  if (cost.leaves_data) {
    CodedInputStream input(&reader);
    input.PushLimit(static_cast<int>(size));
    std::string rest;
    if (!CopyFields(input, type, false, rest) || !request.ParseFromString(rest)) {
      return Malformed(type, size);
    }
  } else {
    if (!request.ParseFromBoundedZeroCopyStream(&reader, static_cast<int>(size)))
      return Malformed(type, size);
    if (size < kLeastToLeave) return nullptr;
  }
  std::vector<grpc::Slice> slices;
  if (!bytes.Dump(&slices).ok()) return Malformed(type, size);
  return std::make_shared<ReceivedMessage>(std::move(slices), size);
}

}  // namespace tensord::server
