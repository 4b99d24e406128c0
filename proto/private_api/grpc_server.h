#pragma once

#include <grpc/grpc_security.h>

#include <grpcpp/impl/service_type.h>
#include <grpcpp/server_builder.h>
#include <grpcpp/server_context.h>

namespace tensord::private_api {

// A service whose methods are added at run time, each as a two-way stream of raw buffers. On the
// wire, the other kinds of method are no different. The public AsyncGenericService takes every
// path, so it would have to copy and look up the path of each call.
class RawService final : public grpc::Service {
 public:
  using grpc::Service::RequestAsyncBidiStreaming;

  // `path` must outlive the service.
  void Add(int index, const std::string& path) {
    AddMethod(new grpc::internal::RpcServiceMethod(
        path.c_str(), grpc::internal::RpcMethod::BIDI_STREAMING, nullptr));
    MarkMethodAsync(index);
  }
};

// The same for all calls of one connection, and different for those of another. The calls share
// their connection's security context, and keep it alive. The peer's address would not do, since
// all clients of a Unix socket have the same.
inline const void* ConnectionOf(grpc::ServerContext& context) {
  grpc_auth_context* security = grpc_call_auth_context(context.c_call());
  grpc_auth_context_release(security);
  return security;
}

// After a read that gave no message: whether the call broke, as opposed to the client having sent
// its last. IsCancelled() can still be false then.
inline bool FailedBeforeMessage(grpc::ServerContext& context) {
  return grpc_call_failed_before_recv_message(context.c_call()) != 0;
}

// For a SerializationTraits::Deserialize, whose argument converts to gRPC's C buffer. Only that
// tells whether the message is still compressed.
inline bool IsCompressed(const grpc_byte_buffer* buffer) {
  return buffer->data.raw.compression != GRPC_COMPRESS_NONE;
}

// Hands gRPC the connections that the caller has accepted. gRPC's own listener stops for good when
// the process runs out of descriptors.
class Acceptor {
 public:
  Acceptor(grpc::ServerBuilder& builder, std::shared_ptr<grpc::ServerCredentials> credentials)
      : acceptor_(builder.experimental().AddExternalConnectionAcceptor(
            grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD,
            std::move(credentials))) {}

  // gRPC closes the connection.
  void operator()(int listening, int connection) const {
    grpc::experimental::ExternalConnectionAcceptor::NewConnectionParameters accepted = {listening,
                                                                                        connection};
    acceptor_->HandleNewConnection(&accepted);
  }

 private:
  std::shared_ptr<grpc::experimental::ExternalConnectionAcceptor> acceptor_;
};

}  // namespace tensord::private_api
