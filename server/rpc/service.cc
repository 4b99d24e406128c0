#include "tensord/server/rpc/service.h"

#include <random>

#include <absl/strings/str_format.h>

#include "tensord/core/version.h"
#include "tensord/proto/convert.h"
#include "tensord/server/rpc/responses.h"
#include "tensord/server/runtime/transfer.h"

namespace tensord::server {
namespace {

grpc::Status ToGrpc(const absl::Status& status) {
  // A message travels in a header, and gRPC's default limit on those is 8 KiB after escaping.
  constexpr size_t kLongest = 2000;
  return {static_cast<grpc::StatusCode>(status.code()),
          std::string(status.message().substr(0, kLongest))};
}

Interrupt InterruptOf(const grpc::ServerContext& context) {
  return [&context] {
    if (std::chrono::system_clock::now() >= context.deadline()) {
      return absl::DeadlineExceededError("the deadline passed");
    }
    return context.IsCancelled() ? absl::CancelledError("the client cancelled") : absl::OkStatus();
  };
}

std::string NewBootId() {
  std::random_device random;
  return absl::StrFormat("%08x%08x", random(), random());
}

// The step of an RPC that has one op with several outputs.
template <typename Request>
Step StepOf(const Request& request) {
  if (request.store_as().empty()) return {.op = &request.op(), .all = Destination{.fetch = true}};
  return {.op = &request.op(), .all = Destination{.name = request.store_as() + ".", .store = true}};
}

}  // namespace

Service::Service(Device& device, Store& store, Registry& registry)
    : device_(device), store_(store), registry_(registry), boot_id_(NewBootId()) {}

grpc::Status Service::ServerInfo(grpc::ServerContext* /*context*/,
                                 const v1::ServerInfoRequest* /*request*/,
                                 v1::ServerInfoResponse* response) {
  response->set_version(kVersion);
  response->set_backend(device_.backend());
  response->set_device_name(device_.name());
  response->set_memory_limit_bytes(device_.budget().limit());
  response->set_memory_used_bytes(device_.budget().used());
  response->set_tensor_count(store_.size());
  response->set_boot_id(boot_id_);
  return grpc::Status::OK;
}

grpc::Status Service::Put(grpc::ServerContext* context, grpc::ServerReader<v1::PutRequest>* reader,
                          v1::PutResponse* response) {
  return ToGrpc(InContext("put", Receive(InterruptOf(*context), *reader, *response)));
}

absl::Status Service::Receive(const Interrupt& interrupt,
                              grpc::ServerReader<v1::PutRequest>& reader,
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

grpc::Status Service::Get(grpc::ServerContext* context, const v1::GetRequest* request,
                          grpc::ServerWriter<v1::GetResponse>* writer) {
  return ToGrpc(InContext("get", Send(InterruptOf(*context), *request, *writer)));
}

absl::Status Service::Send(const Interrupt& interrupt, const v1::GetRequest& request,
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

grpc::Status Service::List(grpc::ServerContext* /*context*/, const v1::ListRequest* request,
                           v1::ListResponse* response) {
  for (const auto& [name, spec] : store_.List(request->prefix())) {
    *response->add_tensors() = ToProto(name, spec);
  }
  return grpc::Status::OK;
}

grpc::Status Service::Stat(grpc::ServerContext* /*context*/, const v1::StatRequest* request,
                           v1::StatResponse* response) {
  const absl::StatusOr<TensorRef> tensor = store_.Find(request->name());
  if (tensor.ok()) *response->mutable_info() = ToProto(request->name(), (*tensor)->spec);
  return ToGrpc(tensor.status());
}

grpc::Status Service::Delete(grpc::ServerContext* /*context*/, const v1::DeleteRequest* request,
                             v1::DeleteResponse* /*response*/) {
  return ToGrpc(store_.Remove(request->name()));
}

template <typename Response>
grpc::Status Service::RunSteps(grpc::ServerContext& context, std::span<const Step> steps,
                               Response& response, const Scope& scope) {
  absl::StatusOr<Outcome> outcome = Execute(device_, store_, steps, InterruptOf(context), scope);
  if (!outcome.ok()) return ToGrpc(outcome.status());
  AddResults(*outcome, response);
  for (const auto& [name, spec] : outcome->stored) *response.add_stored() = ToProto(name, spec);
  v1::Timings& timings = *response.mutable_timings();
  timings.set_queue_ns(outcome->queue_time.count());
  timings.set_copy_ns(outcome->copy_time.count());
  timings.set_compute_ns(outcome->compute_time.count());
  return grpc::Status::OK;
}

grpc::Status Service::Detect(grpc::ServerContext* context, const v1::DetectRequest* request,
                             v1::DetectResponse* response) {
  return RunSteps(*context, std::array{StepOf(*request)}, *response);
}

grpc::Status Service::Nms(grpc::ServerContext* context, const v1::NmsRequest* request,
                          v1::NmsResponse* response) {
  return RunSteps(*context, std::array{StepOf(*request)}, *response);
}

grpc::Status Service::DecodeBoxes(grpc::ServerContext* context,
                                  const v1::DecodeBoxesRequest* request,
                                  v1::DecodeBoxesResponse* response) {
  const Destination boxes = request->store_as().empty()
                                ? Destination{.name = "boxes", .fetch = true}
                                : Destination{.name = request->store_as(), .store = true};
  return RunSteps(*context, std::array{Step{&request->op(), {boxes}}}, *response);
}

grpc::Status Service::Sort(grpc::ServerContext* context, const v1::SortRequest* request,
                           v1::SortResponse* response) {
  return RunSteps(*context, std::array{StepOf(*request)}, *response);
}

grpc::Status Service::Run(grpc::ServerContext* context, const v1::RunRequest* request,
                          v1::RunResponse* response) {
  const absl::StatusOr<Call> call = registry_.Prepare(*request);
  return call.ok() ? RunSteps(*context, call->steps, *response, call->scope)
                   : ToGrpc(call.status());
}

grpc::Status Service::RegisterProgram(grpc::ServerContext* context,
                                      const v1::RegisterProgramRequest* request,
                                      v1::RegisterProgramResponse* /*response*/) {
  return ToGrpc(registry_.Register(request->name(), request->program(), InterruptOf(*context)));
}

grpc::Status Service::ListPrograms(grpc::ServerContext* /*context*/,
                                   const v1::ListProgramsRequest* /*request*/,
                                   v1::ListProgramsResponse* response) {
  for (v1::ProgramInfo& info : registry_.List()) *response->add_programs() = std::move(info);
  return grpc::Status::OK;
}

grpc::Status Service::UnregisterProgram(grpc::ServerContext* /*context*/,
                                        const v1::UnregisterProgramRequest* request,
                                        v1::UnregisterProgramResponse* /*response*/) {
  return ToGrpc(registry_.Unregister(request->name()));
}

}  // namespace tensord::server
