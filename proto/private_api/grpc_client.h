// Calls whose request is a raw buffer, so that its tensors need no copy. These are what generated
// stubs call. The public GenericStub registers no methods, so it parses the path of each call, and
// it cannot mix a raw request with a parsed response.
#pragma once

#include <absl/base/internal/sysinfo.h>
#include <google/protobuf/message_lite.h>
#include <grpcpp/channel.h>
#include <grpcpp/impl/codegen/proto_utils.h>
#include <grpcpp/support/async_stream.h>
#include <grpcpp/support/async_unary_call.h>
#include <grpcpp/support/client_callback.h>

namespace tensord::private_api {

using RpcMethod = grpc::internal::RpcMethod;

// The call owns the result. It has yet to be started.
inline auto* PrepareUnary(grpc::Channel& channel, grpc::CompletionQueue* queue,
                          const RpcMethod& method, grpc::ClientContext& context,
                          const grpc::ByteBuffer& request) {
  return grpc::internal::ClientAsyncResponseReaderHelper::Create<grpc::ByteBuffer>(
      &channel, queue, method, &context, request);
}

inline void StartUnary(grpc::Channel& channel, const RpcMethod& method,
                       grpc::ClientContext& context, const grpc::ByteBuffer& request,
                       google::protobuf::MessageLite& response,
                       std::function<void(grpc::Status)> done) {
  grpc::internal::CallbackUnaryCall<grpc::ByteBuffer, google::protobuf::MessageLite>(
      &channel, method, &context, &request, &response, std::move(done));
}

template <typename Response>
using StreamFactory = grpc::internal::ClientAsyncReaderWriterFactory<grpc::ByteBuffer, Response>;

// Abseil's first contended mutex looks up the CPU's frequency, which can set errno. Inside gRPC
// 1.51's connect, that fails the call with "No such file or directory". So it is looked up first.
inline void PrepareMutexes() { absl::base_internal::NominalCPUFrequency(); }

}  // namespace tensord::private_api
