#include "tensord/server/rpc/service.h"

#include <random>

#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_format.h>
#include <grpcpp/impl/codegen/proto_utils.h>
#include <grpcpp/support/method_handler.h>

#include "tensord/core/version.h"
#include "tensord/server/rpc/received.h"
#include "tensord/server/runtime/transfer.h"

namespace tensord::server {
namespace {

using google::protobuf::MessageLite;
using grpc::ByteBuffer;
using grpc::ServerContext;
using grpc::internal::RpcMethod;

grpc::Status ToGrpc(const absl::Status& status) {
  return {static_cast<grpc::StatusCode>(status.code()), MessageOf(status)};
}

absl::Status DeadlinePassed() { return absl::DeadlineExceededError("the deadline passed"); }

Interrupt InterruptOf(const ServerContext& context) {
  return [&context] {
    if (std::chrono::system_clock::now() >= context.deadline()) return DeadlinePassed();
    return context.IsCancelled() ? absl::CancelledError("the client cancelled") : absl::OkStatus();
  };
}

Interrupt WithTimeout(const Interrupt& interrupt, std::chrono::nanoseconds timeout) {
  if (timeout.count() == 0) return interrupt;
  return [&interrupt, timeout, start = std::chrono::steady_clock::now()] {
    return std::chrono::steady_clock::now() - start >= timeout ? DeadlinePassed() : interrupt();
  };
}

std::string NewBootId() {
  std::random_device random;
  return absl::StrFormat("%08x%08x", random(), random());
}

}  // namespace

Service::Service(Device& device, bool allow_shared_memory, int64_t max_batch)
    : device_(device),
      registry_(device),
      regions_(device.mapper(), allow_shared_memory),
      jobs_(device, store_, registry_, regions_, max_batch),
      boot_id_(NewBootId()) {
  AddStoreMethods();
  AddJobMethods();
  AddProgramMethods();
  AddRegionMethods();
}

void Service::Add(const google::protobuf::Descriptor& request, RpcMethod::RpcType type,
                  grpc::internal::MethodHandler* handler) {
  const std::string& path = paths_.emplace_back(PathOf(MethodTaking(request)));
  AddMethod(new grpc::internal::RpcServiceMethod(path.c_str(), type, handler));
}

template <typename Request, typename Response, typename Handle>
void Service::AddUnary(Handle handle) {
  const auto serve = [handle](Service* /*service*/, ServerContext* context,
                              const ByteBuffer* received, ByteBuffer* sent) {
    Request request;
    Response response;
    const absl::StatusOr<RegionRef> message = ParseLeavingData(*received, request);
    if (!message.ok()) return ToGrpc(message.status());
    const absl::Status status = handle(Caller{InterruptOf(*context), *message}, request, response);
    if (!status.ok()) return ToGrpc(status);
    bool owned = false;
    return grpc::SerializationTraits<MessageLite>::Serialize(response, sent, &owned);
  };
  Add(*Request::descriptor(), RpcMethod::NORMAL_RPC,
      new grpc::internal::RpcMethodHandler<Service, ByteBuffer, ByteBuffer>(serve, this));
}

template <typename Request, typename Response>
void Service::AddJob() {
  AddUnary<Request, Response>([this](const Caller& caller, const auto& request, auto& response) {
    return jobs_.Run(caller, request, response);
  });
}

void Service::AddStoreMethods() {
  AddUnary<v1::ServerInfoRequest, v1::ServerInfoResponse>(
      [this](const Caller& /*caller*/, const auto& /*request*/, auto& response) {
        response.set_version(kVersion);
        response.set_backend(device_.backend());
        response.set_device_name(device_.name());
        response.set_memory_limit_bytes(device_.budget().limit());
        response.set_memory_used_bytes(device_.budget().used());
        response.set_tensor_count(store_.size());
        response.set_boot_id(boot_id_);
        response.set_queued_requests(device_.lanes().queued());
        return absl::OkStatus();
      });
  Add(*v1::PutRequest::descriptor(), RpcMethod::CLIENT_STREAMING,
      new grpc::internal::ClientStreamingHandler<Service, v1::PutRequest, v1::PutResponse>(
          [](Service* service, ServerContext* context, auto* reader, auto* response) {
            return ToGrpc(
                InContext("put", service->Put(InterruptOf(*context), *reader, *response)));
          },
          this));
  Add(*v1::GetRequest::descriptor(), RpcMethod::SERVER_STREAMING,
      new grpc::internal::ServerStreamingHandler<Service, v1::GetRequest, v1::GetResponse>(
          [](Service* service, ServerContext* context, const auto* request, auto* writer) {
            return ToGrpc(InContext("get", service->Get(InterruptOf(*context), *request, *writer)));
          },
          this));
  AddUnary<v1::ListRequest, v1::ListResponse>(
      [this](const Caller& /*caller*/, const auto& request, auto& response) {
        for (const auto& [name, spec] : store_.List(request.prefix())) {
          *response.add_tensors() = ToProto(name, spec);
        }
        return absl::OkStatus();
      });
  AddUnary<v1::StatRequest, v1::StatResponse>(
      [this](const Caller& /*caller*/, const auto& request, auto& response) {
        const absl::StatusOr<TensorRef> tensor = store_.Find(request.name());
        if (tensor.ok()) *response.mutable_info() = ToProto(request.name(), (*tensor)->spec);
        return tensor.status();
      });
  AddUnary<v1::DeleteRequest, v1::DeleteResponse>(
      [this](const Caller& /*caller*/, const auto& request, auto& /*response*/) {
        return store_.Remove(request.name());
      });
}

void Service::AddJobMethods() {
  AddJob<v1::DetectRequest, v1::DetectResponse>();
  AddJob<v1::NmsRequest, v1::NmsResponse>();
  AddJob<v1::DecodeBoxesRequest, v1::DecodeBoxesResponse>();
  AddJob<v1::SortRequest, v1::SortResponse>();
  AddJob<v1::RunRequest, v1::RunResponse>();
  AddUnary<v1::BatchRequest, v1::BatchResponse>(
      [this](const Caller& caller, const auto& request, auto& response) {
        return jobs_.RunBatch(caller, request, response);
      });
  Add(*v1::StreamRequest::descriptor(), RpcMethod::BIDI_STREAMING,
      new grpc::internal::BidiStreamingHandler<Service, ByteBuffer, v1::StreamResponse>(
          [](Service* service, ServerContext* context, JobStream* stream) {
            return ToGrpc(service->Stream(InterruptOf(*context), *stream));
          },
          this));
}

void Service::AddProgramMethods() {
  AddUnary<v1::RegisterProgramRequest, v1::RegisterProgramResponse>(
      [this](const Caller& caller, const auto& request, auto& /*response*/) {
        return registry_.Register(request.name(), request.program(), caller.interrupt);
      });
  AddUnary<v1::ListProgramsRequest, v1::ListProgramsResponse>(
      [this](const Caller& /*caller*/, const auto& /*request*/, auto& response) {
        for (v1::ProgramInfo& info : registry_.List()) *response.add_programs() = std::move(info);
        return absl::OkStatus();
      });
  AddUnary<v1::UnregisterProgramRequest, v1::UnregisterProgramResponse>(
      [this](const Caller& /*caller*/, const auto& request, auto& /*response*/) {
        return registry_.Unregister(request.name());
      });
}

void Service::AddRegionMethods() {
  AddUnary<v1::RegisterRegionRequest, v1::RegisterRegionResponse>(
      [this](const Caller& /*caller*/, const auto& request, auto& /*response*/) {
        return regions_.Register(request);
      });
  AddUnary<v1::ListRegionsRequest, v1::ListRegionsResponse>(
      [this](const Caller& /*caller*/, const auto& /*request*/, auto& response) {
        const auto listed = regions_.List();
        if (listed.ok()) response.mutable_regions()->Add(listed->begin(), listed->end());
        return listed.status();
      });
  AddUnary<v1::UnregisterRegionRequest, v1::UnregisterRegionResponse>(
      [this](const Caller& /*caller*/, const auto& request, auto& /*response*/) {
        return regions_.Unregister(request.name());
      });
}

absl::Status Service::Put(const Interrupt& interrupt, grpc::ServerReader<v1::PutRequest>& reader,
                          v1::PutResponse& response) {
  v1::PutRequest message;
  if (!reader.Read(&message) || !message.has_info()) {
    return Invalid("info: expected it in the first message, got none");
  }
  const std::string name = message.info().name();
  TD_RETURN_IF_ERROR(CheckName(name));
  TD_ASSIGN_OR_RETURN(const TensorSpec spec, SpecFromProto(message.info()));
  TD_ASSIGN_OR_RETURN(Upload upload, Upload::Start(device_, spec, interrupt));
  TD_RETURN_IF_ERROR(upload.Append(message.chunk()));
  while (reader.Read(&message)) {
    if (message.has_info()) return Invalid("info: expected it only in the first message, got more");
    TD_RETURN_IF_ERROR(upload.Append(message.chunk()));
  }
  TD_ASSIGN_OR_RETURN(const TensorRef tensor, std::move(upload).Finish());
  store_.Publish({{name, tensor}});
  *response.mutable_info() = ToProto(name, spec);
  return absl::OkStatus();
}

absl::Status Service::Get(const Interrupt& interrupt, const v1::GetRequest& request,
                          grpc::ServerWriter<v1::GetResponse>& writer) {
  TD_ASSIGN_OR_RETURN(const TensorRef tensor, store_.Find(request.name()));
  const int64_t size = tensor->spec.bytes();
  auto ranges = request.ranges();
  if (ranges.empty()) ranges.Add()->set_length(size);
  for (const v1::ByteRange& range : ranges) {
    if (range.offset() < 0 || range.length() < 0 || range.length() > size - range.offset()) {
      return absl::OutOfRangeError(absl::StrCat("ranges: expected one within ", size,
                                                " bytes, got ", range.length(), " bytes at ",
                                                range.offset()));
    }
  }
  v1::GetResponse message;
  *message.mutable_info() = ToProto(request.name(), tensor->spec);
  bool open = writer.Write(message);
  message.clear_info();
  for (const v1::ByteRange& range : ranges) {
    for (int64_t done = 0; open && done < range.length(); done += kChunkBytes) {
      std::string& chunk = *message.mutable_chunk();
      chunk.resize(std::min(kChunkBytes, range.length() - done));
      TD_RETURN_IF_ERROR(ReadStored(device_, *tensor, range.offset() + done, chunk, interrupt));
      open = writer.Write(message);
    }
  }
  return open ? absl::OkStatus() : absl::CancelledError("the client went away");
}

absl::Status Service::Stream(const Interrupt& interrupt, JobStream& stream) {
  const absl::Cleanup count_out = [this] { --streams_; };
  if (++streams_ > kMaxStreams) {
    return absl::ResourceExhaustedError(
        absl::StrCat("at most ", kMaxStreams, " streams can be open"));
  }
  for (ByteBuffer received; stream.Read(&received); received.Clear()) {
    v1::StreamRequest request;
    v1::StreamResponse response;
    const absl::StatusOr<RegionRef> message = ParseLeavingData(received, request);
    const std::chrono::nanoseconds timeout(request.timeout_ns());
    response.set_id(request.id());
    if (!message.ok()) {
      SetError(message.status(), *response.mutable_result());
    } else if (timeout.count() < 0) {
      SetError(Invalid("timeout_ns: expected 0 or more, got ", timeout.count()),
               *response.mutable_result());
    } else {
      jobs_.RunJob({WithTimeout(interrupt, timeout), *message}, request.job(),
                   *response.mutable_result());
    }
    if (!stream.Write(response)) return absl::CancelledError("the client went away");
  }
  return absl::OkStatus();
}

}  // namespace tensord::server
