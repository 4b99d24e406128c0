#include "tensord/client/client.h"

#include <condition_variable>
#include <mutex>

#include <absl/base/internal/sysinfo.h>
#include <grpcpp/grpcpp.h>

#include "tensord/proto/convert.h"
#include "tensord/v1/service.grpc.pb.h"

namespace tensord {
namespace {

using Stub = v1::TensorService::Stub;

void Apply(const CallOptions& options, grpc::ClientContext& context) {
  constexpr std::chrono::nanoseconds kForever = std::chrono::hours(24 * 365 * 100);
  if (options.timeout && *options.timeout < kForever) {
    context.set_deadline(std::chrono::system_clock::now() + *options.timeout);
  }
}

absl::Status CheckSize(const google::protobuf::Message& request) {
  const auto bytes = static_cast<int64_t>(request.ByteSizeLong());
  if (bytes <= kMaxInlineBytes) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrCat("expected a request of under 2 GiB, got ",
                                                   BytesText(bytes),
                                                   "; put the tensor, then use its name"));
}

}  // namespace

class Client::Connection {
 public:
  explicit Connection(const std::string& address) : address_(address) {
    // Abseil's first contended mutex looks up the CPU's frequency, which can set errno. Inside gRPC
    // 1.51's connect, that fails the call with "No such file or directory".
    absl::base_internal::NominalCPUFrequency();
    grpc::ChannelArguments arguments;
    arguments.SetMaxReceiveMessageSize(-1);
    arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
    arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000);
    stub_ = v1::TensorService::NewStub(
        grpc::CreateCustomChannel(address, grpc::InsecureChannelCredentials(), arguments));
  }

  ~Connection() {
    std::unique_lock lock(mutex_);
    idle_.wait(lock, [this] { return in_flight_ == 0; });
  }

  Stub& stub() const { return *stub_; }

  absl::Status Convert(const grpc::Status& status) const {
    absl::Status converted(static_cast<absl::StatusCode>(status.error_code()),
                           status.error_message());
    if (!absl::IsUnavailable(converted)) return converted;
    return InContext(absl::StrCat("no server is answering at ", Quoted(address_)), converted);
  }

  template <typename Request, typename Response>
  absl::StatusOr<Response> Call(grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&,
                                                             Response*),
                                const Request& request, const CallOptions& options) const {
    TD_RETURN_IF_ERROR(CheckSize(request));
    grpc::ClientContext context;
    Apply(options, context);
    Response response;
    TD_RETURN_IF_ERROR(Convert((stub().*method)(&context, request, &response)));
    return response;
  }

  template <typename Request, typename Response>
  Future<Response> Start(void (Stub::async::*method)(grpc::ClientContext*, const Request*,
                                                     Response*, std::function<void(grpc::Status)>),
                         Request request, const CallOptions& options) {
    struct Pending {
      grpc::ClientContext context;
      Request request;
      Response response;
      std::promise<absl::StatusOr<Response>> promise;
    };
    auto pending = std::make_unique<Pending>();
    Future<Response> future = pending->promise.get_future();
    if (absl::Status size = CheckSize(request); !size.ok()) {
      pending->promise.set_value(std::move(size));
      return future;
    }
    pending->request = std::move(request);
    Apply(options, pending->context);
    CountInFlight(1);
    Pending* call = pending.release();
    const auto done = [this, call](const grpc::Status& status) {
      std::unique_ptr<Pending> owned(call);
      if (status.ok()) {
        owned->promise.set_value(std::move(owned->response));
      } else {
        owned->promise.set_value(Convert(status));
      }
      // The context holds the channel, which must not end on one of its own threads.
      owned.reset();
      CountInFlight(-1);
    };
    (stub().async()->*method)(&call->context, &call->request, &call->response, done);
    return future;
  }

 private:
  void CountInFlight(int change) {
    const std::lock_guard lock(mutex_);
    in_flight_ += change;
    if (in_flight_ == 0) idle_.notify_all();
  }

  const std::string address_;
  std::unique_ptr<Stub> stub_;
  std::mutex mutex_;
  std::condition_variable idle_;
  int in_flight_ = 0;
};

v1::Operand Stored(std::string name) {
  v1::Operand operand;
  operand.set_name(std::move(name));
  return operand;
}

v1::Operand Inline(HostTensor tensor) {
  v1::Operand operand;
  *operand.mutable_tensor() = ToProto(std::move(tensor));
  return operand;
}

Client::Client(const std::string& address) : connection_(std::make_unique<Connection>(address)) {}
Client::~Client() = default;
Client::Client(Client&&) noexcept = default;
Client& Client::operator=(Client&&) noexcept = default;

absl::StatusOr<v1::ServerInfoResponse> Client::ServerInfo(const CallOptions& options) const {
  return connection_->Call(&Stub::ServerInfo, v1::ServerInfoRequest(), options);
}

absl::Status Client::Put(const std::string& name, const TensorSpec& spec, std::string_view bytes,
                         const CallOptions& options) const {
  TD_RETURN_IF_ERROR(CheckUtf8(name));
  TD_RETURN_IF_ERROR(CheckByteCount(spec, bytes.size()));
  grpc::ClientContext context;
  Apply(options, context);
  v1::PutResponse response;
  const auto writer = connection_->stub().Put(&context, &response);
  v1::PutRequest message;
  *message.mutable_info() = ToProto(name, spec);
  int64_t sent = 0;
  do {
    message.mutable_chunk()->assign(bytes.substr(sent, kChunkBytes));
    if (!writer->Write(message)) break;  // Finish() tells why.
    message.clear_info();
    sent += static_cast<int64_t>(message.chunk().size());
    if (options.progress) options.progress(sent, spec.bytes());
  } while (sent < spec.bytes());
  writer->WritesDone();
  return connection_->Convert(writer->Finish());
}

absl::Status Client::Put(const std::string& name, const HostTensor& tensor,
                         const CallOptions& options) const {
  return Put(name, tensor.spec, tensor.bytes, options);
}

absl::StatusOr<Client::Parts> Client::GetParts(const v1::GetRequest& request,
                                               const CallOptions& options) const {
  TD_RETURN_IF_ERROR(CheckUtf8(request.name()));
  grpc::ClientContext context;
  Apply(options, context);
  const auto reader = connection_->stub().Get(&context, request);
  absl::StatusOr<TensorSpec> spec = absl::InternalError("the server sent no tensor");
  std::string bytes;
  int64_t total = 0;
  for (v1::GetResponse message; reader->Read(&message);) {
    if (message.has_info() && (spec = SpecFromProto(message.info())).ok()) {
      total = request.ranges().empty() ? spec->bytes() : 0;
      for (const v1::ByteRange& range : request.ranges()) total += range.length();
      bytes.reserve(total);
    }
    bytes += message.chunk();
    if (options.progress) options.progress(static_cast<int64_t>(bytes.size()), total);
  }
  TD_RETURN_IF_ERROR(connection_->Convert(reader->Finish()));
  TD_RETURN_IF_ERROR(spec.status());
  if (static_cast<int64_t>(bytes.size()) != total) {
    return absl::DataLossError(absl::StrCat("expected ", total, " bytes, got ", bytes.size()));
  }
  return Parts{*std::move(spec), std::move(bytes)};
}

absl::StatusOr<HostTensor> Client::Get(const std::string& name, const CallOptions& options) const {
  v1::GetRequest request;
  request.set_name(name);
  TD_ASSIGN_OR_RETURN(Parts parts, GetParts(request, options));
  return HostTensor{std::move(parts.spec), std::move(parts.bytes)};
}

absl::StatusOr<std::vector<v1::TensorInfo>> Client::List(const std::string& prefix,
                                                         const CallOptions& options) const {
  TD_RETURN_IF_ERROR(CheckUtf8(prefix));
  v1::ListRequest request;
  request.set_prefix(prefix);
  TD_ASSIGN_OR_RETURN(const auto response, connection_->Call(&Stub::List, request, options));
  return std::vector(response.tensors().begin(), response.tensors().end());
}

absl::StatusOr<TensorSpec> Client::Stat(const std::string& name, const CallOptions& options) const {
  TD_RETURN_IF_ERROR(CheckUtf8(name));
  v1::StatRequest request;
  request.set_name(name);
  TD_ASSIGN_OR_RETURN(const auto response, connection_->Call(&Stub::Stat, request, options));
  return SpecFromProto(response.info());
}

absl::Status Client::Delete(const std::string& name, const CallOptions& options) const {
  TD_RETURN_IF_ERROR(CheckUtf8(name));
  v1::DeleteRequest request;
  request.set_name(name);
  return connection_->Call(&Stub::Delete, request, options).status();
}

absl::StatusOr<v1::DetectResponse> Client::Detect(const v1::DetectRequest& request,
                                                  const CallOptions& options) const {
  return connection_->Call(&Stub::Detect, request, options);
}

absl::StatusOr<v1::NmsResponse> Client::Nms(const v1::NmsRequest& request,
                                            const CallOptions& options) const {
  return connection_->Call(&Stub::Nms, request, options);
}

absl::StatusOr<v1::DecodeBoxesResponse> Client::DecodeBoxes(const v1::DecodeBoxesRequest& request,
                                                            const CallOptions& options) const {
  return connection_->Call(&Stub::DecodeBoxes, request, options);
}

absl::StatusOr<v1::SortResponse> Client::Sort(const v1::SortRequest& request,
                                              const CallOptions& options) const {
  return connection_->Call(&Stub::Sort, request, options);
}

absl::StatusOr<v1::RunResponse> Client::Run(const v1::RunRequest& request,
                                            const CallOptions& options) const {
  return connection_->Call(&Stub::Run, request, options);
}

Client::Future<v1::DetectResponse> Client::DetectAsync(v1::DetectRequest request,
                                                       const CallOptions& options) const {
  return connection_->Start(&Stub::async::Detect, std::move(request), options);
}

Client::Future<v1::NmsResponse> Client::NmsAsync(v1::NmsRequest request,
                                                 const CallOptions& options) const {
  return connection_->Start(&Stub::async::Nms, std::move(request), options);
}

Client::Future<v1::DecodeBoxesResponse> Client::DecodeBoxesAsync(v1::DecodeBoxesRequest request,
                                                                 const CallOptions& options) const {
  return connection_->Start(&Stub::async::DecodeBoxes, std::move(request), options);
}

Client::Future<v1::SortResponse> Client::SortAsync(v1::SortRequest request,
                                                   const CallOptions& options) const {
  return connection_->Start(&Stub::async::Sort, std::move(request), options);
}

Client::Future<v1::RunResponse> Client::RunAsync(v1::RunRequest request,
                                                 const CallOptions& options) const {
  return connection_->Start(&Stub::async::Run, std::move(request), options);
}

absl::Status Client::RegisterProgram(const std::string& name, v1::Program program,
                                     const CallOptions& options) const {
  TD_RETURN_IF_ERROR(CheckUtf8(name));
  v1::RegisterProgramRequest request;
  request.set_name(name);
  *request.mutable_program() = std::move(program);
  return connection_->Call(&Stub::RegisterProgram, request, options).status();
}

absl::StatusOr<std::vector<v1::ProgramInfo>> Client::ListPrograms(
    const CallOptions& options) const {
  TD_ASSIGN_OR_RETURN(const auto response,
                      connection_->Call(&Stub::ListPrograms, v1::ListProgramsRequest(), options));
  return std::vector(response.programs().begin(), response.programs().end());
}

absl::Status Client::UnregisterProgram(const std::string& name, const CallOptions& options) const {
  TD_RETURN_IF_ERROR(CheckUtf8(name));
  v1::UnregisterProgramRequest request;
  request.set_name(name);
  return connection_->Call(&Stub::UnregisterProgram, request, options).status();
}

}  // namespace tensord
