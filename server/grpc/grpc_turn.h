#pragma once

#include "tensord/proto/slice_writer.h"
#include "tensord/server/api/method.h"
#include "tensord/server/grpc/received.h"

namespace tensord::server {

// A turn whose request and response are gRPC's own buffers. A generated service would copy every
// inline tensor while parsing.
class GrpcTurn final : public Turn {
 public:
  // `received` is null for a turn without a request.
  explicit GrpcTurn(const Caller& from, const Received* received = nullptr)
      : Turn(from, received != nullptr), received_(received) {}

  absl::Status Parse(Message& request) override {
    TD_ASSIGN_OR_RETURN(caller.message, ParseLeavingData(*received_, caller, request));
    return absl::OkStatus();
  }

  grpc::ByteBuffer sent;

 private:
  void SendCopy(const Message& response, int64_t bytes) override {
    const grpc::Slice slice(bytes);
    // A short slice stores its bytes inline, so fill it before ByteBuffer copies it.
    response.SerializeWithCachedSizesToArray(const_cast<uint8_t*>(slice.begin()));
    sent = grpc::ByteBuffer(&slice, 1);
  }

  void SendKept(const std::shared_ptr<const Message>& response) override {
    sent = internal::SerializeLending(response, static_cast<int64_t>(response->ByteSizeLong()));
  }

  const Received* const received_;
};

}  // namespace tensord::server
