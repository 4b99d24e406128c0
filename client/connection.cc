#include "tensord/client/connection.h"

#include <absl/synchronization/notification.h>
#include <google/protobuf/wrappers.pb.h>
#include <grpcpp/grpcpp.h>

#include "tensord/client/channel.h"
#include "tensord/client/raw_rows.h"
#include "tensord/client/route.h"
#include "tensord/client/waiter.h"
#include "tensord/proto/metadata.h"

namespace tensord::internal {

using google::protobuf::MessageLite;
using private_api::RpcMethod;

// What is left of a call's time and attempts.
class Connection::Attempts {
 public:
  Attempts(CallOptions options, bool to_replicas)
      : options_(std::move(options)), left_(to_replicas ? 2 : 0) {}

  const CallOptions& options() const { return options_; }

  // gRPC repeats a call only until its response begins, and a replica may die later than that.
  bool ShouldRepeat(const absl::Status& status) {
    const bool lost = absl::IsUnavailable(status) || absl::IsCancelled(status) ||
                      absl::IsInternal(status) || absl::IsUnknown(status);
    if (!lost || left_-- == 0) return false;
    const auto before = std::exchange(start_, std::chrono::steady_clock::now());
    if (options_.timeout) *options_.timeout -= start_ - before;
    return true;
  }

 private:
  CallOptions options_;
  int left_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

struct Connection::Pending {
  const RpcMethod& method;
  grpc::ByteBuffer bytes;
  Message& response;
  Attempts attempts;
  std::function<void(absl::Status)> done;
  std::optional<grpc::ClientContext> context;
};

Connection::Connection(std::string address, std::shared_ptr<grpc::Channel> channel,
                       const std::string& token, std::chrono::nanoseconds spin)
    : address_(std::move(address)),
      to_replicas_(address_.starts_with(kReplicasScheme)),
      authorization_(token.empty() ? "" : "Bearer " + token),
      spin_(spin),
      channel_(std::move(channel)),
      stub_(v1::TensorService::NewStub(channel_)) {
  const auto& service = *v1::RunRequest::descriptor()->file()->FindServiceByName("TensorService");
  paths_.reserve(service.method_count());
  for (int i = 0; i < service.method_count(); ++i) {
    const google::protobuf::MethodDescriptor& method = *service.method(i);
    // Put and Get use the stub.
    if (method.client_streaming() != method.server_streaming()) continue;
    methods_.try_emplace(
        method.input_type(),
        paths_.emplace_back(absl::StrCat("/", service.full_name(), "/", method.name())).c_str(),
        method.client_streaming() ? RpcMethod::BIDI_STREAMING : RpcMethod::NORMAL_RPC, channel_);
  }
}

Connection::~Connection() {
  MutexLock lock(mutex_);
  while (in_flight_ != 0) idle_.wait(lock);
}

absl::Status Connection::Call(const Message& request, Message& response,
                              const CallOptions& options) const {
  absl::Notification let_go;
  absl::Status status = [&]() -> absl::Status {
    const MessageRef lent(&request, [&](const Message* /*request*/) { let_go.Notify(); });
    TD_ASSIGN_OR_RETURN(const grpc::ByteBuffer bytes, Serialize(lent));
    for (Attempts attempts(options, to_replicas_);;) {
      absl::Status result =
          CallOnce(MethodFor(request.GetDescriptor()), bytes, response, attempts.options());
      if (!attempts.ShouldRepeat(result)) return result;
    }
  }();
  let_go.WaitForNotification();
  return status;
}

absl::Status Connection::CallOnce(const RpcMethod& method, const grpc::ByteBuffer& request,
                                  Message& response, const CallOptions& options) const {
  Waiter waiter(spin_);
  grpc::ClientContext context;
  Prepare(options, context);
  auto* call = private_api::PrepareUnary(*channel_, waiter.queue(), method, context, request);
  call->StartCall();
  grpc::ByteBuffer answer;
  grpc::Status status;
  waiter.Await([&](void* tag) { call->Finish(&answer, &status, tag); });
  if (status.ok()) status = grpc::SerializationTraits<MessageLite>::Deserialize(&answer, &response);
  if (status.ok()) UnpackRawRows(response);
  return Convert(status, context);
}

void Connection::Start(const MessageRef& request, Message& response, const CallOptions& options,
                       std::function<void(absl::Status)> done) {
  absl::StatusOr<grpc::ByteBuffer> bytes = Serialize(request);
  if (!bytes.ok()) return done(bytes.status());
  CountInFlight(1);
  Attempt(new Pending{MethodFor(request->GetDescriptor()),
                      *bytes,
                      response,
                      {options, to_replicas_},
                      std::move(done)});
}

void Connection::Attempt(Pending* pending) {
  Prepare(pending->attempts.options(), pending->context.emplace());
  private_api::StartUnary(*channel_, pending->method, *pending->context, pending->bytes,
                          pending->response, [this, pending](const grpc::Status& status) {
                            absl::Status result = Convert(status, *pending->context);
                            if (pending->attempts.ShouldRepeat(result)) return Attempt(pending);
                            if (result.ok()) UnpackRawRows(pending->response);
                            pending->done(std::move(result));
                            // The context holds a reference to the channel, and the channel must
                            // not be destroyed on one of its own threads. So free the context
                            // before the destructor can go on.
                            delete pending;
                            CountInFlight(-1);
                          });
}

absl::Status Connection::CheckHealth(const CallOptions& options) const {
  // An empty request and an Int32Value have the same wire format as the messages of grpc.health.v1.
  // Using them avoids a clash with a program that links its own copy of those.
  google::protobuf::Int32Value state;
  constexpr int kServing = 1;
  const RpcMethod check("/grpc.health.v1.Health/Check", RpcMethod::NORMAL_RPC);
  const grpc::Slice whole_server;
  TD_RETURN_IF_ERROR(CallOnce(check, {&whole_server, 1}, state, options));
  if (state.value() == kServing) return absl::OkStatus();
  return absl::UnavailableError(
      absl::StrCat("the server at ", Quoted(address_), " is not serving"));
}

void Connection::Prepare(const CallOptions& options, grpc::ClientContext& context) const {
  constexpr std::chrono::nanoseconds kForever = std::chrono::hours(24 * 365 * 100);
  if (options.timeout && *options.timeout < kForever) {
    context.set_deadline(std::chrono::system_clock::now() + *options.timeout);
  }
  if (!authorization_.empty()) context.AddMetadata(kAuthorizationKey, authorization_);
  if (to_replicas_) context.AddMetadata(kStatelessKey, "1");
  if (!options.camera.empty()) {
    constexpr size_t kLongestName = 255;
    context.AddMetadata(kCameraKey, PercentEncoded(options.camera.substr(0, kLongestName)));
  }
}

absl::Status Connection::Convert(const grpc::Status& status,
                                 const grpc::ClientContext& context) const {
  const auto code = static_cast<absl::StatusCode>(status.error_code());
  const bool restarted = !to_replicas_ && IsNewBoot(context) && code == absl::StatusCode::kNotFound;
  absl::Status converted(code, status.error_message() + (restarted ? kRestarted : ""));
  if (!absl::IsUnavailable(converted)) return converted;
  return InContext(absl::StrCat("no server is answering at ", Quoted(address_)), converted);
}

bool Connection::IsNewBoot(const grpc::ClientContext& context) const {
  const auto found = context.GetServerTrailingMetadata().find(kBootIdKey);
  if (found == context.GetServerTrailingMetadata().end()) return false;
  const std::string_view boot_id(found->second.data(), found->second.size());
  std::call_once(first_reached_, [&] { first_boot_id_ = boot_id; });
  return boot_id != first_boot_id_;
}

void Connection::CountInFlight(int change) {
  const MutexLock lock(mutex_);
  in_flight_ += change;
  if (in_flight_ == 0) idle_.notify_all();
}

}  // namespace tensord::internal
