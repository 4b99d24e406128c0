#include "tensord/server/api/service.h"

#include "tensord/core/version.h"
#include "tensord/proto/result_status.h"
#include "tensord/server/api/jobs.h"
#include "tensord/server/api/merge.h"
#include "tensord/server/api/store_methods.h"
#include "tensord/server/monitor/model_log.h"

namespace tensord::server {
namespace {

// Each handler passes the deadline on, calls the runtime, and converts the result.
class TensorService final : public Service {
 public:
  TensorService(Runtime& runtime, Metrics& metrics)
      : Service("tensord.v1.TensorService"), runtime_(runtime), jobs_(runtime, metrics) {
    AddUnary<v1::ServerInfoRequest, v1::ServerInfoResponse>(
        [this](const auto& /*request*/, auto& response) { return Describe(response); });
    AddStoreMethods(runtime, *this);
    AddJobMethods();
    AddUnary<v1::MergeRequest, v1::MergeResponse>(
        [&runtime, &metrics](const Caller& caller, const auto& request, auto& response) {
          return MergeDetections(runtime, metrics, caller, request, response);
        });
    AddModelMethods();
    AddCameraMethods();
    AddProgramMethods();
    AddRegionMethods();
  }

 private:
  absl::Status Describe(v1::ServerInfoResponse& response) const {
    response.set_version(kVersion);
    response.set_backend(runtime_.device.backend());
    response.set_device_name(runtime_.device.name());
    response.set_memory_limit_bytes(runtime_.device.budget().limit());
    response.set_memory_used_bytes(runtime_.device.budget().used());
    response.set_tensor_count(runtime_.store.size());
    response.set_boot_id(runtime_.boot_id);
    response.set_queued_requests(runtime_.device.lanes().queued());
    response.set_damaged_state_files(runtime_.damaged_state_files);
    return absl::OkStatus();
  }

  template <typename Request, typename Response>
  void AddJob() {
    AddUnary<Request, Response>([this](const Caller& caller, const auto& request, auto& response) {
      return jobs_.Run(caller, request, response);
    });
  }

  void AddJobMethods() {
    AddJob<v1::DetectPhotosRequest, v1::DetectPhotosResponse>();
    AddJob<v1::DetectRequest, v1::DetectResponse>();
    AddJob<v1::NmsRequest, v1::NmsResponse>();
    AddJob<v1::DecodeBoxesRequest, v1::DecodeBoxesResponse>();
    AddJob<v1::SortRequest, v1::SortResponse>();
    AddJob<v1::RunRequest, v1::RunResponse>();
    AddUnary<v1::BatchRequest, v1::BatchResponse>(
        [this](const Caller& caller, const auto& request, auto& response) {
          return jobs_.RunBatch(caller, request, response);
        });
    Add({"Stream", Method::kStream, Method::kUses, [this](Turn& turn) {
           v1::StreamResponse response;
           AnswerOnStream(turn, response);
           turn.job_status = StatusOf(response.result());
           return turn.Send(std::move(response));
         }});
  }

  void AnswerOnStream(Turn& turn, v1::StreamResponse& response) {
    v1::StreamRequest request;
    const absl::Status parsed = turn.Parse(request);
    const std::chrono::nanoseconds timeout(request.timeout_ns());
    v1::JobResult& result = *response.mutable_result();
    response.set_id(request.id());
    if (!parsed.ok()) return SetError(parsed, result);
    if (timeout.count() < 0) {
      return SetError(Invalid("timeout_ns: expected 0 or more, got ", timeout.count()), result);
    }
    Caller hurried = turn.caller;
    hurried.interrupt = WithTimeout(turn.caller.interrupt, timeout);
    jobs_.RunJob(hurried, request.job(), result);
  }

  void AddModelMethods() {
    const auto list = [this](const Caller& caller, auto& response) -> absl::Status {
      for (v1::ModelInfo& info : runtime_.models.List()) {
        TD_RETURN_IF_ERROR(
            caller.origin.Hold(2 * static_cast<int64_t>(info.SpaceUsedLong()), "the list"));
        *response.add_models() = std::move(info);
      }
      return absl::OkStatus();
    };
    AddUnary<v1::ListModelsRequest, v1::ListModelsResponse>(
        [list](const Caller& caller, const auto& /*request*/, auto& response) {
          return list(caller, response);
        });
    AddUnary<v1::ReloadModelsRequest, v1::ReloadModelsResponse>(
        [this, list](const Caller& caller, const auto& /*request*/,
                     auto& response) -> absl::Status {
          TD_RETURN_IF_ERROR(runtime_.models.Reload(caller.interrupt));
          LogModels(runtime_.models);
          return list(caller, response);
        },
        Method::kChanges);
  }

  void AddCameraMethods() {
    AddUnary<v1::ListCamerasRequest, v1::ListCamerasResponse>(
        [this](const Caller& caller, const auto& /*request*/, auto& response) {
          const auto listed = runtime_.cameras.List(caller.origin, caller.interrupt);
          if (listed.ok()) response.mutable_cameras()->Add(listed->begin(), listed->end());
          return listed.status();
        });
    AddUnary<v1::ResetCameraRequest, v1::ResetCameraResponse>(
        [this](const Caller& caller, const auto& request, auto& /*response*/) {
          return runtime_.cameras.Reset(request.name(), caller.origin, caller.interrupt);
        },
        Method::kChanges);
  }

  void AddProgramMethods() {
    AddUnary<v1::RegisterProgramRequest, v1::RegisterProgramResponse>(
        [this](const Caller& caller, const auto& request, auto& /*response*/) {
          return runtime_.registry.Register(request.name(), request.program(), caller.interrupt,
                                            caller.origin.connection);
        },
        Method::kChanges);
    AddUnary<v1::ListProgramsRequest, v1::ListProgramsResponse>(
        [this](const Caller& caller, const auto& /*request*/, auto& response) -> absl::Status {
          for (const auto& info : runtime_.registry.List()) {
            TD_RETURN_IF_ERROR(
                caller.origin.Hold(2 * static_cast<int64_t>(info->SpaceUsedLong()), "the list"));
            *response.add_programs() = *info;
          }
          return absl::OkStatus();
        });
    AddUnary<v1::UnregisterProgramRequest, v1::UnregisterProgramResponse>(
        [this](const auto& request, auto& /*response*/) {
          return runtime_.registry.Unregister(request.name());
        },
        Method::kChanges);
  }

  void AddRegionMethods() {
    AddUnary<v1::RegisterRegionRequest, v1::RegisterRegionResponse>(
        [this](const auto& request, auto& /*response*/) {
          return runtime_.regions.Register(request);
        },
        Method::kChanges);
    AddUnary<v1::ListRegionsRequest, v1::ListRegionsResponse>(
        [this](const auto& /*request*/, auto& response) {
          const auto listed = runtime_.regions.List();
          if (listed.ok()) response.mutable_regions()->Add(listed->begin(), listed->end());
          return listed.status();
        });
    AddUnary<v1::UnregisterRegionRequest, v1::UnregisterRegionResponse>(
        [this](const auto& request, auto& /*response*/) {
          return runtime_.regions.Unregister(request.name());
        },
        Method::kChanges);
  }

  Runtime& runtime_;
  JobRunner jobs_;
};

}  // namespace

std::unique_ptr<Service> MakeTensorService(Runtime& runtime, Metrics& metrics) {
  return std::make_unique<TensorService>(runtime, metrics);
}

}  // namespace tensord::server
