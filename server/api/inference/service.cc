#include "tensord/server/api/inference/service.h"

#include "tensord/core/version.h"
#include "tensord/server/api/inference/infer.h"
#include "tensord/server/api/inference/photos.h"
#include "tensord/server/api/inference/regions.h"
#include "tensord/server/api/inference/statistics.h"

namespace tensord::server {
namespace {

namespace oip = inference;

constexpr auto kSystem = v1::RegisterRegionRequest::kSystemKey;
constexpr auto kCuda = v1::RegisterRegionRequest::kCudaHandle;

class InferenceService final : public Service {
 public:
  InferenceService(Runtime& runtime, Metrics& metrics)
      : Service("inference.GRPCInferenceService"),
        runtime_(runtime),
        metrics_(metrics),
        statistics_(runtime),
        regions_(runtime.regions) {
    AddServerMethods();
    AddModelMethods();
    AddSystemRegionMethods();
    AddCudaRegionMethods();
    AddUnary<oip::ModelInferRequest, oip::ModelInferResponse>(
        [this](const Caller& caller, const auto& request, auto& response) {
          return Answer(caller, request, response);
        });
    Add({"ModelStreamInfer", Method::kStream, Method::kUses,
         [this](Turn& turn) { return AnswerOnStream(turn); }});
  }

 private:
  template <typename Request>
  absl::StatusOr<Model> ModelOf(const Request& request) const {
    return Model::Find(runtime_, request.name(), request.version());
  }

  void AddServerMethods() {
    AddUnary<oip::ServerLiveRequest, oip::ServerLiveResponse>(
        [](const auto&, auto& response) {
          response.set_live(kernels::DeviceHealth().ok());
          return absl::OkStatus();
        },
        Method::kHealth);
    AddUnary<oip::ServerReadyRequest, oip::ServerReadyResponse>(
        [this](const auto&, auto& response) {
          response.set_ready(runtime_.ready());
          return absl::OkStatus();
        },
        Method::kHealth);
    AddUnary<oip::ServerMetadataRequest, oip::ServerMetadataResponse>(
        [this](const auto&, auto& response) {
          response.set_name("tensord");
          response.set_version(kVersion);
          for (const char* name :
               {"binary_tensor_data", "model_configuration", "parameters", "statistics"}) {
            response.add_extensions(name);
          }
          if (runtime_.regions.CheckAllowed().ok()) {
            response.add_extensions("system_shared_memory");
            if (runtime_.device.mapper() != nullptr) response.add_extensions("cuda_shared_memory");
          }
          return absl::OkStatus();
        });
    AddUnary<oip::RepositoryIndexRequest, oip::RepositoryIndexResponse>(
        [this](const auto&, auto& response) {
          for (const std::string& name : ModelNames(runtime_)) {
            auto& model = *response.add_models();
            model.set_name(name);
            model.set_version(kModelVersion);
            model.set_state("READY");
          }
          return absl::OkStatus();
        });
  }

  void AddModelMethods() {
    AddUnary<oip::ModelReadyRequest, oip::ModelReadyResponse>(
        [this](const auto& request, auto& response) {
          response.set_ready(runtime_.ready() && ModelOf(request).ok());
          return absl::OkStatus();
        },
        Method::kHealth);
    AddUnary<oip::ModelMetadataRequest, oip::ModelMetadataResponse>(
        [this](const Caller& caller, const auto& request, auto& response) -> absl::Status {
          TD_ASSIGN_OR_RETURN(const Model model, ModelOf(request));
          TD_ASSIGN_OR_RETURN(response, MetadataOf(runtime_, model, caller.origin));
          return absl::OkStatus();
        });
    AddUnary<oip::ModelConfigRequest, oip::ModelConfigResponse>(
        [this](const Caller& caller, const auto& request, auto& response) -> absl::Status {
          TD_ASSIGN_OR_RETURN(const Model model, ModelOf(request));
          TD_ASSIGN_OR_RETURN(const auto metadata, MetadataOf(runtime_, model, caller.origin));
          *response.mutable_config() = ConfigOf(metadata);
          return absl::OkStatus();
        });
    AddUnary<oip::ModelStatisticsRequest, oip::ModelStatisticsResponse>(
        [this](const auto& request, auto& response) -> absl::Status {
          const bool all = request.name().empty();
          if (!all) TD_RETURN_IF_ERROR(ModelOf(request).status());
          for (const auto& name : all ? ModelNames(runtime_) : std::vector{request.name()}) {
            *response.add_model_stats() = statistics_.Of(name);
          }
          return absl::OkStatus();
        });
  }

  void AddSystemRegionMethods() {
    AddUnary<oip::SystemSharedMemoryRegisterRequest, oip::SystemSharedMemoryRegisterResponse>(
        [this](const auto& request, auto&) {
          v1::RegisterRegionRequest region;
          region.set_name(request.name());
          region.set_system_key(request.key());
          region.set_offset(static_cast<int64_t>(request.offset()));
          region.set_length(static_cast<int64_t>(request.byte_size()));
          return regions_.Register(region, 0);
        },
        Method::kChanges);
    AddUnary<oip::SystemSharedMemoryStatusRequest, oip::SystemSharedMemoryStatusResponse>(
        [this](const auto& request, auto& response) -> absl::Status {
          TD_ASSIGN_OR_RETURN(const auto entries, regions_.List(kSystem, request.name()));
          for (const InferenceRegions::Entry& entry : entries) {
            auto& status = (*response.mutable_regions())[entry.request.name()];
            status.set_name(entry.request.name());
            status.set_key(entry.request.system_key());
            status.set_offset(entry.request.offset());
            status.set_byte_size(entry.request.length());
          }
          return absl::OkStatus();
        });
    AddUnary<oip::SystemSharedMemoryUnregisterRequest, oip::SystemSharedMemoryUnregisterResponse>(
        [this](const auto& request, auto&) { return regions_.Unregister(kSystem, request.name()); },
        Method::kChanges);
  }

  void AddCudaRegionMethods() {
    AddUnary<oip::CudaSharedMemoryRegisterRequest, oip::CudaSharedMemoryRegisterResponse>(
        [this](const auto& request, auto&) {
          v1::RegisterRegionRequest region;
          region.set_name(request.name());
          region.set_cuda_handle(request.raw_handle());
          region.set_length(static_cast<int64_t>(request.byte_size()));
          return regions_.Register(region, request.device_id());
        },
        Method::kChanges);
    AddUnary<oip::CudaSharedMemoryStatusRequest, oip::CudaSharedMemoryStatusResponse>(
        [this](const auto& request, auto& response) -> absl::Status {
          TD_ASSIGN_OR_RETURN(const auto entries, regions_.List(kCuda, request.name()));
          for (const InferenceRegions::Entry& entry : entries) {
            auto& status = (*response.mutable_regions())[entry.request.name()];
            status.set_name(entry.request.name());
            status.set_device_id(entry.device_id);
            status.set_byte_size(entry.request.length());
          }
          return absl::OkStatus();
        });
    AddUnary<oip::CudaSharedMemoryUnregisterRequest, oip::CudaSharedMemoryUnregisterResponse>(
        [this](const auto& request, auto&) { return regions_.Unregister(kCuda, request.name()); },
        Method::kChanges);
  }

  absl::Status Answer(const Caller& caller, const oip::ModelInferRequest& request,
                      oip::ModelInferResponse& response) {
    const auto start = std::chrono::steady_clock::now();
    response.set_id(request.id());
    const bool brings_head = request.inputs_size() != 1 || request.inputs(0).name() != "image";
    TD_ASSIGN_OR_RETURN(const Model model, Model::Find(runtime_, request.model_name(),
                                                       request.model_version(), brings_head));
    response.set_model_name(model.name);
    response.set_model_version(kModelVersion);
    const absl::StatusOr<engine::Outcome> outcome =
        model.detector != nullptr
            ? InferOnPhotos(runtime_, metrics_, model, caller, request, response)
            : Infer(runtime_, metrics_, model, caller, request, response);
    if (outcome.ok() && model.detector == nullptr) metrics_.RecordRun(*outcome);
    statistics_.Record(model.name, outcome, std::chrono::steady_clock::now() - start);
    return outcome.status();
  }

  absl::Status AnswerOnStream(Turn& turn) {
    oip::ModelInferRequest request;
    oip::ModelStreamInferResponse response;
    oip::ModelInferResponse& answer = *response.mutable_infer_response();
    (*answer.mutable_parameters())["triton_final_response"].set_bool_param(true);
    turn.job_status = turn.Parse(request);
    if (turn.job_status.ok()) turn.job_status = Answer(turn.caller, request, answer);
    if (turn.caller.ends_stream_on_error) TD_RETURN_IF_ERROR(turn.job_status);
    response.set_error_message(MessageOf(turn.job_status));
    return turn.Send(std::move(response));
  }

  Runtime& runtime_;
  Metrics& metrics_;
  Statistics statistics_;
  InferenceRegions regions_;
};

}  // namespace

std::unique_ptr<Service> MakeInferenceService(Runtime& runtime, Metrics& metrics) {
  return std::make_unique<InferenceService>(runtime, metrics);
}

}  // namespace tensord::server
