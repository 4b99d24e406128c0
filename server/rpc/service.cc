#include "tensord/server/rpc/service.h"

#include <random>

#include <absl/strings/str_format.h>

#include "tensord/core/version.h"
#include "tensord/server/rpc/jobs.h"
#include "tensord/server/runtime/transfer.h"

namespace tensord::server {
namespace {

using grpc::ServerContext;

std::string NewBootId() {
  std::random_device random;
  return absl::StrFormat("%08x%08x", random(), random());
}

// Each handler passes the deadline on, calls the runtime, and converts the result.
class Service final : public RawService {
 public:
  Service(Runtime& runtime, std::atomic<int>& streams)
      : RawService("tensord.v1.TensorService", streams), runtime_(runtime), jobs_(runtime) {
    AddStoreMethods();
    AddJobMethods();
    AddProgramMethods();
    AddRegionMethods();
  }

 private:
  void AddStoreMethods();
  void AddJobMethods();
  void AddProgramMethods();
  void AddRegionMethods();

  template <typename Request, typename Response>
  void AddJob() {
    AddUnary<Request, Response>([this](const Caller& caller, const auto& request, auto& response) {
      return jobs_.Run(caller, request, response);
    });
  }

  absl::Status Put(const Interrupt& interrupt, grpc::ServerReader<v1::PutRequest>& reader,
                   v1::PutResponse& response);
  absl::Status Get(const Interrupt& interrupt, const v1::GetRequest& request,
                   grpc::ServerWriter<v1::GetResponse>& writer);
  void AnswerOnStream(const Interrupt& interrupt, const grpc::ByteBuffer& received,
                      v1::StreamResponse& response);

  Runtime& runtime_;
  JobRunner jobs_;
  const std::string boot_id_ = NewBootId();
};

void Service::AddStoreMethods() {
  AddUnary<v1::ServerInfoRequest, v1::ServerInfoResponse>(
      [this](const Caller& /*caller*/, const auto& /*request*/, auto& response) {
        response.set_version(kVersion);
        response.set_backend(runtime_.device.backend());
        response.set_device_name(runtime_.device.name());
        response.set_memory_limit_bytes(runtime_.device.budget().limit());
        response.set_memory_used_bytes(runtime_.device.budget().used());
        response.set_tensor_count(runtime_.store.size());
        response.set_boot_id(boot_id_);
        response.set_queued_requests(runtime_.device.lanes().queued());
        return absl::OkStatus();
      });
  Add("Put", RpcMethod::CLIENT_STREAMING,
      new grpc::internal::ClientStreamingHandler<Service, v1::PutRequest, v1::PutResponse>(
          [](Service* service, ServerContext* context, auto* reader, auto* response) {
            return ToGrpc(
                InContext("put", service->Put(InterruptOf(*context), *reader, *response)));
          },
          this));
  Add("Get", RpcMethod::SERVER_STREAMING,
      new grpc::internal::ServerStreamingHandler<Service, v1::GetRequest, v1::GetResponse>(
          [](Service* service, ServerContext* context, const auto* request, auto* writer) {
            return ToGrpc(InContext("get", service->Get(InterruptOf(*context), *request, *writer)));
          },
          this));
  AddUnary<v1::ListRequest, v1::ListResponse>(
      [this](const Caller& /*caller*/, const auto& request, auto& response) {
        for (const auto& [name, spec] : runtime_.store.List(request.prefix())) {
          *response.add_tensors() = ToProto(name, spec);
        }
        return absl::OkStatus();
      });
  AddUnary<v1::StatRequest, v1::StatResponse>(
      [this](const Caller& /*caller*/, const auto& request, auto& response) {
        const absl::StatusOr<TensorRef> tensor = runtime_.store.Find(request.name());
        if (tensor.ok()) *response.mutable_info() = ToProto(request.name(), (*tensor)->spec);
        return tensor.status();
      });
  AddUnary<v1::DeleteRequest, v1::DeleteResponse>(
      [this](const Caller& /*caller*/, const auto& request, auto& /*response*/) {
        return runtime_.store.Remove(request.name());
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
  AddStream<v1::StreamResponse>(
      "Stream", [this](const ServerContext& context, const auto& received, auto& response) {
        AnswerOnStream(InterruptOf(context), received, response);
        return absl::OkStatus();
      });
}

void Service::AddProgramMethods() {
  AddUnary<v1::RegisterProgramRequest, v1::RegisterProgramResponse>(
      [this](const Caller& caller, const auto& request, auto& /*response*/) {
        return runtime_.registry.Register(request.name(), request.program(), caller.interrupt);
      });
  AddUnary<v1::ListProgramsRequest, v1::ListProgramsResponse>(
      [this](const Caller& /*caller*/, const auto& /*request*/, auto& response) {
        for (v1::ProgramInfo& info : runtime_.registry.List())
          *response.add_programs() = std::move(info);
        return absl::OkStatus();
      });
  AddUnary<v1::UnregisterProgramRequest, v1::UnregisterProgramResponse>(
      [this](const Caller& /*caller*/, const auto& request, auto& /*response*/) {
        return runtime_.registry.Unregister(request.name());
      });
}

void Service::AddRegionMethods() {
  AddUnary<v1::RegisterRegionRequest, v1::RegisterRegionResponse>(
      [this](const Caller& /*caller*/, const auto& request, auto& /*response*/) {
        return runtime_.regions.Register(request);
      });
  AddUnary<v1::ListRegionsRequest, v1::ListRegionsResponse>(
      [this](const Caller& /*caller*/, const auto& /*request*/, auto& response) {
        const auto listed = runtime_.regions.List();
        if (listed.ok()) response.mutable_regions()->Add(listed->begin(), listed->end());
        return listed.status();
      });
  AddUnary<v1::UnregisterRegionRequest, v1::UnregisterRegionResponse>(
      [this](const Caller& /*caller*/, const auto& request, auto& /*response*/) {
        return runtime_.regions.Unregister(request.name());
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
  TD_ASSIGN_OR_RETURN(Upload upload, Upload::Start(runtime_.device, spec, interrupt));
  TD_RETURN_IF_ERROR(upload.Append(message.chunk()));
  while (reader.Read(&message)) {
    if (message.has_info()) return Invalid("info: expected it only in the first message, got more");
    TD_RETURN_IF_ERROR(upload.Append(message.chunk()));
  }
  TD_ASSIGN_OR_RETURN(const TensorRef tensor, std::move(upload).Finish());
  runtime_.store.Publish({{name, tensor}});
  *response.mutable_info() = ToProto(name, spec);
  return absl::OkStatus();
}

absl::Status Service::Get(const Interrupt& interrupt, const v1::GetRequest& request,
                          grpc::ServerWriter<v1::GetResponse>& writer) {
  TD_ASSIGN_OR_RETURN(const TensorRef tensor, runtime_.store.Find(request.name()));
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
      TD_RETURN_IF_ERROR(
          ReadStored(runtime_.device, *tensor, range.offset() + done, chunk, interrupt));
      open = writer.Write(message);
    }
  }
  return open ? absl::OkStatus() : absl::CancelledError("the client went away");
}

void Service::AnswerOnStream(const Interrupt& interrupt, const grpc::ByteBuffer& received,
                             v1::StreamResponse& response) {
  v1::StreamRequest request;
  const absl::StatusOr<RegionRef> message = ParseLeavingData(received, request);
  const std::chrono::nanoseconds timeout(request.timeout_ns());
  v1::JobResult& result = *response.mutable_result();
  response.set_id(request.id());
  if (!message.ok()) return SetError(message.status(), result);
  if (timeout.count() < 0) {
    return SetError(Invalid("timeout_ns: expected 0 or more, got ", timeout.count()), result);
  }
  const Interrupt hurried = WithTimeout(interrupt, timeout);
  jobs_.RunJob({hurried, *message}, request.job(), result);
}

}  // namespace

std::unique_ptr<RawService> MakeTensorService(Runtime& runtime, std::atomic<int>& streams) {
  return std::make_unique<Service>(runtime, streams);
}

}  // namespace tensord::server
