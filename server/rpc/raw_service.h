#pragma once

#include <list>

#include <absl/cleanup/cleanup.h>
#include <grpcpp/impl/codegen/proto_utils.h>
#include <grpcpp/impl/service_type.h>
#include <grpcpp/server_context.h>
#include <grpcpp/support/method_handler.h>

#include "tensord/server/rpc/caller.h"
#include "tensord/server/rpc/received.h"

namespace tensord::server {

inline grpc::Status ToGrpc(const absl::Status& status) {
  return {static_cast<grpc::StatusCode>(status.code()), MessageOf(status)};
}

inline Interrupt InterruptOf(const grpc::ServerContext& context) {
  return [&context] {
    if (std::chrono::system_clock::now() >= context.deadline()) return DeadlinePassed();
    return context.IsCancelled() ? absl::CancelledError("the client cancelled") : absl::OkStatus();
  };
}

// A service whose handlers get a request as gRPC's own buffers. A generated one would copy every
// inline tensor while parsing.
class RawService : public grpc::Service {
 public:
  static constexpr int kMaxStreams = 256;

  const std::string& name() const { return name_; }

 protected:
  using RpcMethod = grpc::internal::RpcMethod;
  template <typename Response>
  using RawStream = grpc::ServerReaderWriter<Response, grpc::ByteBuffer>;

  // `streams` counts the open ones of all the server's services.
  RawService(std::string name, std::atomic<int>& streams)
      : name_(std::move(name)), streams_(streams) {}

  void Add(const std::string& method, RpcMethod::RpcType type,
           grpc::internal::MethodHandler* handler) {
    const std::string& path = paths_.emplace_back(absl::StrCat("/", name_, "/", method));
    AddMethod(new grpc::internal::RpcServiceMethod(path.c_str(), type, handler));
  }

  // The method X takes an XRequest. `handle` takes a Caller, the request and the response, and
  // returns a status.
  template <typename Request, typename Response, typename Handle>
  void AddUnary(Handle handle) {
    const auto serve = [handle](RawService* /*service*/, grpc::ServerContext* context,
                                const grpc::ByteBuffer* received, grpc::ByteBuffer* sent) {
      Request request;
      Response response;
      const absl::StatusOr<RegionRef> message = ParseLeavingData(*received, request);
      if (!message.ok()) return ToGrpc(message.status());
      const absl::Status status =
          handle(Caller{InterruptOf(*context), *message}, request, response);
      if (!status.ok()) return ToGrpc(status);
      bool owned = false;
      return grpc::SerializationTraits<google::protobuf::MessageLite>::Serialize(response, sent,
                                                                                 &owned);
    };
    const std::string& request = Request::descriptor()->name();
    Add(request.substr(0, request.rfind("Request")), RpcMethod::NORMAL_RPC,
        new grpc::internal::RpcMethodHandler<RawService, grpc::ByteBuffer, grpc::ByteBuffer>(serve,
                                                                                             this));
  }

  // A two-way stream with one response to each message. `answer` takes the context, the message
  // and the response. An error that it returns ends the stream.
  template <typename Response, typename Answer>
  void AddStream(const std::string& method, Answer answer) {
    const auto serve = [this, answer](grpc::ServerContext& context,
                                      RawStream<Response>& stream) -> absl::Status {
      const absl::Cleanup count_out = [this] { --streams_; };
      if (++streams_ > kMaxStreams) {
        return absl::ResourceExhaustedError(
            absl::StrCat("at most ", kMaxStreams, " streams can be open"));
      }
      for (grpc::ByteBuffer received; stream.Read(&received); received.Clear()) {
        Response response;
        TD_RETURN_IF_ERROR(answer(context, received, response));
        if (!stream.Write(response)) return absl::CancelledError("the client went away");
      }
      return absl::OkStatus();
    };
    Add(method, RpcMethod::BIDI_STREAMING,
        new grpc::internal::BidiStreamingHandler<RawService, grpc::ByteBuffer, Response>(
            [serve](RawService* /*service*/, grpc::ServerContext* context, auto* stream) {
              return ToGrpc(serve(*context, *stream));
            },
            this));
  }

 private:
  const std::string name_;
  std::atomic<int>& streams_;
  std::list<std::string> paths_;  // gRPC points into them.
};

}  // namespace tensord::server
