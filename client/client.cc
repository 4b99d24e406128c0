#include "tensord/client/client.h"

#include <absl/strings/match.h>

#include "tensord/client/anchor_filter.h"
#include "tensord/client/channel.h"
#include "tensord/client/connection.h"
#include "tensord/client/route.h"
#include "tensord/proto/convert.h"
#include "tensord/proto/metadata.h"

namespace tensord {
namespace {

using internal::AnchorFilter;
using internal::Connection;
using internal::Routed;
using internal::RoutedByName;

template <typename Response>
absl::StatusOr<Response> Call(const Connection& connection, const Connection::Message& request,
                              const CallOptions& options) {
  Response response;
  TD_RETURN_IF_ERROR(connection.Call(request, response, options));
  return response;
}

template <typename Response, typename Request>
Client::Future<Response> Start(Connection& connection, Request request, const CallOptions& options,
                               AnchorFilter filter = {}) {
  struct Pending {
    AnchorFilter filter;
    Response response;
    std::promise<absl::StatusOr<Response>> promise;
  };
  const auto pending = std::make_shared<Pending>(Pending{std::move(filter)});
  Client::Future<Response> future = pending->promise.get_future();
  connection.Start(std::make_shared<Request>(std::move(request)), pending->response, options,
                   [pending](absl::Status status) {
                     if (!status.ok()) return pending->promise.set_value(std::move(status));
                     if constexpr (std::is_same_v<Response, v1::DetectResponse>) {
                       pending->filter.Restore(pending->response);
                     }
                     pending->promise.set_value(std::move(pending->response));
                   });
  return future;
}

}  // namespace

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

bool ServerRestarted(const absl::Status& status) {
  return absl::IsNotFound(status) && absl::EndsWith(status.message(), Connection::kRestarted);
}

Client::Client(const std::string& address)
    : Client(std::make_shared<Connection>(address, *internal::OpenChannel(address, {}), "",
                                          ClientOptions().spin)) {}

absl::StatusOr<Client> Client::Create(const std::string& address, const ClientOptions& options) {
  TD_RETURN_IF_ERROR(internal::CheckAddress(address));
  std::string token;
  if (!options.token.empty()) {
    TD_ASSIGN_OR_RETURN(token, CheckedToken(options.token));
  }
  TD_ASSIGN_OR_RETURN(auto channel, internal::OpenChannel(address, options.tls));
  return Client(std::make_shared<Connection>(address, std::move(channel), token, options.spin));
}

absl::Status Client::CheckHealth(const CallOptions& options) const {
  return connection_->CheckHealth(options);
}

absl::StatusOr<v1::ServerInfoResponse> Client::ServerInfo(const CallOptions& options) const {
  return Call<v1::ServerInfoResponse>(*connection_, v1::ServerInfoRequest(), options);
}

absl::Status Client::Put(const std::string& name, const TensorSpec& spec, std::string_view bytes,
                         const CallOptions& options) const {
  TD_RETURN_IF_ERROR(CheckUtf8(name));
  TD_RETURN_IF_ERROR(CheckByteCount(spec, bytes.size()));
  if (options.ttl && options.ttl->count() <= 0) {
    return Invalid("ttl: expected more than 0, got ", options.ttl->count(), " ns");
  }
  grpc::ClientContext context;
  connection_->Prepare(RoutedByName(name, options), context);
  v1::PutResponse response;
  const auto writer = connection_->stub().Put(&context, &response);
  v1::PutRequest message;
  *message.mutable_info() = ToProto(name, spec);
  message.mutable_info()->set_persistent(options.persist);
  if (options.ttl) message.mutable_info()->set_ttl_ns(options.ttl->count());
  if (options.if_version) message.set_if_version(*options.if_version);
  int64_t sent = 0;
  do {
    message.mutable_chunk()->assign(bytes.substr(sent, kChunkBytes));
    if (!writer->Write(message)) break;  // Finish() tells why.
    message.clear_info();
    message.clear_if_version();
    sent += static_cast<int64_t>(message.chunk().size());
    if (options.progress) options.progress(sent, spec.bytes());
  } while (sent < spec.bytes());
  writer->WritesDone();
  return connection_->Convert(writer->Finish(), context);
}

absl::Status Client::Put(const std::string& name, const HostTensor& tensor,
                         const CallOptions& options) const {
  return Put(name, tensor.spec, tensor.bytes, options);
}

absl::StatusOr<Client::Parts> Client::GetParts(const v1::GetRequest& request,
                                               const CallOptions& options) const {
  TD_RETURN_IF_ERROR(CheckUtf8(request.name()));
  grpc::ClientContext context;
  connection_->Prepare(RoutedByName(request.name(), options), context);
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
  TD_RETURN_IF_ERROR(connection_->Convert(reader->Finish(), context));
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
  TD_ASSIGN_OR_RETURN(const auto response, Call<v1::ListResponse>(*connection_, request, options));
  return std::vector(response.tensors().begin(), response.tensors().end());
}

absl::StatusOr<TensorSpec> Client::Stat(const std::string& name, const CallOptions& options) const {
  TD_ASSIGN_OR_RETURN(const v1::TensorInfo info, Describe(name, options));
  return SpecFromProto(info);
}

absl::StatusOr<v1::TensorInfo> Client::Describe(const std::string& name,
                                                const CallOptions& options) const {
  TD_RETURN_IF_ERROR(CheckUtf8(name));
  v1::StatRequest request;
  request.set_name(name);
  TD_ASSIGN_OR_RETURN(const auto response,
                      Call<v1::StatResponse>(*connection_, request, RoutedByName(name, options)));
  return response.info();
}

absl::Status Client::Delete(const std::string& name, const CallOptions& options) const {
  TD_RETURN_IF_ERROR(CheckUtf8(name));
  v1::DeleteRequest request;
  request.set_name(name);
  if (options.if_version) request.set_if_version(*options.if_version);
  return Call<v1::DeleteResponse>(*connection_, request, RoutedByName(name, options)).status();
}

absl::StatusOr<v1::DetectPhotosResponse> Client::DetectPhotos(
    const v1::DetectPhotosRequest& request, const CallOptions& options) const {
  return Call<v1::DetectPhotosResponse>(*connection_, request, Routed(request, options));
}

absl::StatusOr<std::vector<v1::ModelInfo>> Client::ListModels(const CallOptions& options) const {
  TD_ASSIGN_OR_RETURN(const auto response,
                      Call<v1::ListModelsResponse>(*connection_, v1::ListModelsRequest(), options));
  return std::vector(response.models().begin(), response.models().end());
}

absl::StatusOr<std::vector<v1::ModelInfo>> Client::ReloadModels(const CallOptions& options) const {
  TD_ASSIGN_OR_RETURN(const auto response, Call<v1::ReloadModelsResponse>(
                                               *connection_, v1::ReloadModelsRequest(), options));
  return std::vector(response.models().begin(), response.models().end());
}

absl::StatusOr<std::vector<v1::CameraInfo>> Client::ListCameras(const CallOptions& options) const {
  TD_ASSIGN_OR_RETURN(const auto response, Call<v1::ListCamerasResponse>(
                                               *connection_, v1::ListCamerasRequest(), options));
  return std::vector(response.cameras().begin(), response.cameras().end());
}

absl::Status Client::ResetCamera(const std::string& name, const CallOptions& options) const {
  TD_RETURN_IF_ERROR(CheckUtf8(name));
  v1::ResetCameraRequest request;
  request.set_name(name);
  return Call<v1::ResetCameraResponse>(*connection_, request,
                                       RoutedByName(StateNameOf(name), options))
      .status();
}

absl::StatusOr<v1::MergeResponse> Client::Merge(const v1::MergeRequest& request,
                                                const CallOptions& options) const {
  return Call<v1::MergeResponse>(*connection_, request, options);
}

absl::StatusOr<v1::DetectResponse> Client::Detect(const v1::DetectRequest& request,
                                                  const CallOptions& options) const {
  AnchorFilter filter;
  v1::DetectRequest fewer;
  const bool filtered = options.filter_anchors && filter.Apply(request, fewer);
  auto response =
      Call<v1::DetectResponse>(*connection_, filtered ? fewer : request, Routed(request, options));
  if (response.ok()) filter.Restore(*response);
  return response;
}

absl::StatusOr<v1::NmsResponse> Client::Nms(const v1::NmsRequest& request,
                                            const CallOptions& options) const {
  return Call<v1::NmsResponse>(*connection_, request, options);
}

absl::StatusOr<v1::DecodeBoxesResponse> Client::DecodeBoxes(const v1::DecodeBoxesRequest& request,
                                                            const CallOptions& options) const {
  return Call<v1::DecodeBoxesResponse>(*connection_, request, options);
}

absl::StatusOr<v1::SortResponse> Client::Sort(const v1::SortRequest& request,
                                              const CallOptions& options) const {
  return Call<v1::SortResponse>(*connection_, request, options);
}

absl::StatusOr<v1::RunResponse> Client::Run(const v1::RunRequest& request,
                                            const CallOptions& options) const {
  return Call<v1::RunResponse>(*connection_, request, options);
}

absl::StatusOr<v1::BatchResponse> Client::Batch(const v1::BatchRequest& request,
                                                const CallOptions& options) const {
  if (!options.filter_anchors) return Call<v1::BatchResponse>(*connection_, request, options);
  std::vector<AnchorFilter> filters(request.jobs_size());
  v1::BatchRequest fewer;
  for (int i = 0; i < request.jobs_size(); ++i) {
    v1::Job& job = *fewer.add_jobs();
    if (!filters[i].Apply(request.jobs(i).detect(), *job.mutable_detect())) job = request.jobs(i);
  }
  TD_ASSIGN_OR_RETURN(auto response, Call<v1::BatchResponse>(*connection_, fewer, options));
  for (int i = 0; i < response.results_size(); ++i) {
    filters.at(i).Restore(*response.mutable_results(i));
  }
  return response;
}

Client::Future<v1::DetectPhotosResponse> Client::DetectPhotosAsync(
    v1::DetectPhotosRequest request, const CallOptions& options) const {
  const CallOptions routed = Routed(request, options);
  return Start<v1::DetectPhotosResponse>(*connection_, std::move(request), routed);
}

Client::Future<v1::DetectResponse> Client::DetectAsync(v1::DetectRequest request,
                                                       const CallOptions& options) const {
  AnchorFilter filter;
  if (v1::DetectRequest fewer; options.filter_anchors && filter.Apply(request, fewer)) {
    request = std::move(fewer);
  }
  const CallOptions routed = Routed(request, options);
  return Start<v1::DetectResponse>(*connection_, std::move(request), routed, std::move(filter));
}

Client::Future<v1::NmsResponse> Client::NmsAsync(v1::NmsRequest request,
                                                 const CallOptions& options) const {
  return Start<v1::NmsResponse>(*connection_, std::move(request), options);
}

Client::Future<v1::DecodeBoxesResponse> Client::DecodeBoxesAsync(v1::DecodeBoxesRequest request,
                                                                 const CallOptions& options) const {
  return Start<v1::DecodeBoxesResponse>(*connection_, std::move(request), options);
}

Client::Future<v1::SortResponse> Client::SortAsync(v1::SortRequest request,
                                                   const CallOptions& options) const {
  return Start<v1::SortResponse>(*connection_, std::move(request), options);
}

Client::Future<v1::RunResponse> Client::RunAsync(v1::RunRequest request,
                                                 const CallOptions& options) const {
  return Start<v1::RunResponse>(*connection_, std::move(request), options);
}

absl::Status Client::RegisterProgram(const std::string& name, v1::Program program,
                                     const CallOptions& options) const {
  TD_RETURN_IF_ERROR(CheckUtf8(name));
  v1::RegisterProgramRequest request;
  request.set_name(name);
  *request.mutable_program() = std::move(program);
  return Call<v1::RegisterProgramResponse>(*connection_, request, options).status();
}

absl::StatusOr<std::vector<v1::ProgramInfo>> Client::ListPrograms(
    const CallOptions& options) const {
  TD_ASSIGN_OR_RETURN(const auto response, Call<v1::ListProgramsResponse>(
                                               *connection_, v1::ListProgramsRequest(), options));
  return std::vector(response.programs().begin(), response.programs().end());
}

absl::Status Client::UnregisterProgram(const std::string& name, const CallOptions& options) const {
  TD_RETURN_IF_ERROR(CheckUtf8(name));
  v1::UnregisterProgramRequest request;
  request.set_name(name);
  return Call<v1::UnregisterProgramResponse>(*connection_, request, options).status();
}

absl::Status Client::RegisterRegion(const v1::RegisterRegionRequest& request,
                                    const CallOptions& options) const {
  return Call<v1::RegisterRegionResponse>(*connection_, request, options).status();
}

absl::StatusOr<std::vector<v1::RegionInfo>> Client::ListRegions(const CallOptions& options) const {
  TD_ASSIGN_OR_RETURN(const auto response, Call<v1::ListRegionsResponse>(
                                               *connection_, v1::ListRegionsRequest(), options));
  return std::vector(response.regions().begin(), response.regions().end());
}

absl::Status Client::UnregisterRegion(const std::string& name, const CallOptions& options) const {
  TD_RETURN_IF_ERROR(CheckUtf8(name));
  v1::UnregisterRegionRequest request;
  request.set_name(name);
  return Call<v1::UnregisterRegionResponse>(*connection_, request, options).status();
}

}  // namespace tensord
