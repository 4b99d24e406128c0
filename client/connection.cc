#include "tensord/client/connection.h"

#include <absl/base/internal/sysinfo.h>
#include <absl/synchronization/notification.h>
#include <grpcpp/grpcpp.h>
#include <grpcpp/impl/client_unary_call.h>

#include "tensord/proto/convert.h"

namespace tensord::internal {

using google::protobuf::MessageLite;
using grpc::internal::RpcMethod;

void ApplyTimeout(const CallOptions& options, grpc::ClientContext& context) {
  constexpr std::chrono::nanoseconds kForever = std::chrono::hours(24 * 365 * 100);
  if (options.timeout && *options.timeout < kForever) {
    context.set_deadline(std::chrono::system_clock::now() + *options.timeout);
  }
}

Connection::Connection(const std::string& address) : address_(address) {
  // Abseil's first contended mutex looks up the CPU's frequency, which can set errno. Inside gRPC
  // 1.51's connect, that fails the call with "No such file or directory".
  absl::base_internal::NominalCPUFrequency();
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000);
  // gRPC ends no call, even at its deadline, while a write to the socket is stuck. These two set
  // TCP_USER_TIMEOUT, which closes such a socket. Servers refuse pings under 5 minutes apart.
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, 600'000);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 10'000);
  channel_ = grpc::CreateCustomChannel(address, grpc::InsecureChannelCredentials(), arguments);
  stub_ = v1::TensorService::NewStub(channel_);

  const auto& service = *MethodTaking(*v1::RunRequest::descriptor()).service();
  paths_.reserve(service.method_count());
  for (int i = 0; i < service.method_count(); ++i) {
    const google::protobuf::MethodDescriptor& method = *service.method(i);
    if (method.client_streaming() != method.server_streaming()) continue;  // The stub has those.
    methods_.try_emplace(
        method.input_type(), paths_.emplace_back(PathOf(method)).c_str(),
        method.client_streaming() ? RpcMethod::BIDI_STREAMING : RpcMethod::NORMAL_RPC, channel_);
  }
}

Connection::~Connection() {
  std::unique_lock lock(mutex_);
  idle_.wait(lock, [this] { return in_flight_ == 0; });
}

absl::Status Connection::Call(const Message& request, Message& response,
                              const CallOptions& options) const {
  absl::Notification let_go;
  absl::Status status = [&]() -> absl::Status {
    const MessageRef lent(&request, [&](const Message* /*request*/) { let_go.Notify(); });
    TD_ASSIGN_OR_RETURN(const grpc::ByteBuffer bytes, Serialize(lent));
    grpc::ClientContext context;
    ApplyTimeout(options, context);
    return Convert(grpc::internal::BlockingUnaryCall<grpc::ByteBuffer, MessageLite>(
        channel_.get(), MethodFor(request.GetDescriptor()), &context, bytes, &response));
  }();
  let_go.WaitForNotification();
  return status;
}

void Connection::Start(const MessageRef& request, Message& response, const CallOptions& options,
                       std::function<void(absl::Status)> done) {
  absl::StatusOr<grpc::ByteBuffer> bytes = Serialize(request);
  if (!bytes.ok()) return done(bytes.status());
  struct Pending {
    grpc::ByteBuffer bytes;
    std::function<void(absl::Status)> done;
    grpc::ClientContext context;
  };
  auto* pending = new Pending{*bytes, std::move(done)};
  ApplyTimeout(options, pending->context);
  CountInFlight(1);
  grpc::internal::CallbackUnaryCall<grpc::ByteBuffer, MessageLite>(
      channel_.get(), MethodFor(request->GetDescriptor()), &pending->context, &pending->bytes,
      &response, [this, pending](const grpc::Status& status) {
        pending->done(Convert(status));
        // The context holds the channel, which must not end on one of its own threads.
        delete pending;
        CountInFlight(-1);
      });
}

absl::Status Connection::Convert(const grpc::Status& status) const {
  absl::Status converted(static_cast<absl::StatusCode>(status.error_code()),
                         status.error_message());
  if (!absl::IsUnavailable(converted)) return converted;
  return InContext(absl::StrCat("no server is answering at ", Quoted(address_)), converted);
}

void Connection::CountInFlight(int change) {
  const std::lock_guard lock(mutex_);
  in_flight_ += change;
  if (in_flight_ == 0) idle_.notify_all();
}

}  // namespace tensord::internal
