#include "tensord/server/api/jobs.h"

#include "tensord/server/api/limits.h"
#include "tensord/server/api/photos.h"
#include "tensord/server/api/responses.h"
#include "tensord/server/api/tracking.h"

namespace tensord::server {
namespace {

// The step of an RPC that has one op with several outputs.
template <typename Request>
engine::Step StepOf(const Request& request) {
  if (request.store_as().empty())
    return {.op = &request.op(), .all = engine::Destination{.fetch = true}};
  return {.op = &request.op(),
          .all = engine::Destination{.name = request.store_as() + ".", .store = true}};
}

engine::Step StepOf(const v1::DecodeBoxesRequest& request) {
  if (request.store_as().empty()) return {&request.op(), {{.name = "boxes", .fetch = true}}};
  return {&request.op(), {{.name = request.store_as(), .store = true}}};
}

template <typename Request, typename Response>
absl::Status Answer(const Caller& caller, const Request& request,
                    absl::StatusOr<engine::Outcome> outcome, Metrics& metrics, Response& response) {
  TD_RETURN_IF_ERROR(outcome.status());
  metrics.RecordRun(*outcome);
  if constexpr (std::is_same_v<Request, v1::DetectRequest>) {
    // The tracker reads the repeated fields.
    AddResults(*outcome, response, caller.reads_raw_rows && !request.has_tracking());
  } else if constexpr (std::is_same_v<Request, v1::NmsRequest>) {
    AddResults(*outcome, response, caller.reads_raw_rows);
  } else {
    AddResults(*outcome, response);
  }
  for (const auto& [name, spec] : outcome->stored) {
    (*response.add_stored() = ToProto(name, spec)).set_version(outcome->stored_version);
  }
  *response.mutable_timings() = TimingsOf(*outcome);
  return absl::OkStatus();
}

// A job with photos has a program for each photo, and runs those programs itself.
template <typename Request>
constexpr bool kHasPhotos = std::is_same_v<std::decay_t<Request>, v1::DetectPhotosRequest>;
template <typename Request>
constexpr bool kHasHead = std::is_same_v<std::decay_t<Request>, v1::DetectRequest>;

// Calls `work` with the job's request and the matching response. If `work` fails, the error
// replaces the response.
template <typename Work>
void Visit(const v1::Job& job, v1::JobResult& result, const Work& work) {
  const absl::Status status = [&] {
    switch (job.kind_case()) {
      case v1::Job::kDetect:
        return work(job.detect(), *result.mutable_detect());
      case v1::Job::kNms:
        return work(job.nms(), *result.mutable_nms());
      case v1::Job::kDecodeBoxes:
        return work(job.decode_boxes(), *result.mutable_decode_boxes());
      case v1::Job::kSort:
        return work(job.sort(), *result.mutable_sort());
      case v1::Job::kRun:
        return work(job.run(), *result.mutable_run());
      case v1::Job::kDetectPhotos:
        return work(job.detect_photos(), *result.mutable_detect_photos());
      case v1::Job::KIND_NOT_SET:
        break;
    }
    return Invalid("job: expected a kind that this server knows, got none");
  }();
  if (!status.ok()) SetError(status, result);
}

}  // namespace

engine::RequestContext ContextOf(Runtime& runtime, const Caller& caller) {
  return {.regions = &runtime.regions,
          .message = caller.message,
          .origin = caller.origin,
          .networks = &runtime.models,
          .photo_decoder = &runtime.photo_decoder()};
}

struct JobRunner::Planned {
  engine::Invocation invocation;
  engine::Program program;
};

template <typename Request>
absl::Status JobRunner::Plan(const Caller& caller, const Request& request, Planned& planned) const {
  engine::RequestContext context = ContextOf(runtime_, caller);
  auto& [invocation, program] = planned;
  Versions if_versions;
  if constexpr (std::is_same_v<Request, v1::RunRequest>) {
    TD_ASSIGN_OR_RETURN(invocation,
                        runtime_.registry.Prepare(request, caller.origin, caller.message));
    context.windows = &request.windows();
    if_versions.insert(request.if_versions().begin(), request.if_versions().end());
  } else {
    invocation.steps.push_back(StepOf(request));
  }
  TD_RETURN_IF_ERROR(PlanOnStore(runtime_.store, invocation.scope, context, invocation.steps,
                                 program, std::move(if_versions)));
  if constexpr (kHasHead<Request>) {
    if (request.has_tracking() && program.stores()) {
      return Invalid("store_as: expected none with a camera");
    }
  }
  if constexpr (!std::is_same_v<Request, v1::RunRequest>) TD_RETURN_IF_ERROR(HoldImages(program));
  return caller.origin.stateless && program.stores() ? RefuseStateless() : absl::OkStatus();
}

template <typename Request, typename Response>
absl::Status JobRunner::Run(const Caller& caller, const Request& request, Response& response) {
  Planned planned;
  TD_RETURN_IF_ERROR(Plan(caller, request, planned));
  const auto run = [&] {
    return Answer(caller, request, runtime_.batcher.Run(planned.program, caller.interrupt),
                  metrics_, response);
  };
  if constexpr (kHasHead<Request>) {
    if (request.has_tracking()) {
      RequestFrames frames(runtime_, metrics_, caller);
      TD_RETURN_IF_ERROR(frames.Join(request.tracking(), ImagesOf(planned.program)));
      TD_RETURN_IF_ERROR(run());
      return frames.Track(response);
    }
  }
  return run();
}

template absl::Status JobRunner::Run(const Caller&, const v1::DetectRequest&, v1::DetectResponse&);
template absl::Status JobRunner::Run(const Caller&, const v1::NmsRequest&, v1::NmsResponse&);
template absl::Status JobRunner::Run(const Caller&, const v1::DecodeBoxesRequest&,
                                     v1::DecodeBoxesResponse&);
template absl::Status JobRunner::Run(const Caller&, const v1::SortRequest&, v1::SortResponse&);
template absl::Status JobRunner::Run(const Caller&, const v1::RunRequest&, v1::RunResponse&);

absl::Status JobRunner::Run(const Caller& caller, const v1::DetectPhotosRequest& request,
                            v1::DetectPhotosResponse& response) {
  TD_ASSIGN_OR_RETURN(const auto model, runtime_.models.Get(request.model()));
  return DetectPhotos(runtime_, metrics_, caller, *model, request, response);
}

void JobRunner::RunJob(const Caller& caller, const v1::Job& job, v1::JobResult& result) {
  Visit(job, result,
        [&](const auto& request, auto& response) { return Run(caller, request, response); });
}

absl::Status JobRunner::RunBatch(const Caller& caller, const v1::BatchRequest& request,
                                 v1::BatchResponse& response) {
  if (request.jobs_size() > kMaxJobs) {
    return Invalid("jobs: expected at most ", kMaxJobs, ", got ", request.jobs_size());
  }
  // Charge for each job's empty plan and for a possible error message.
  TD_RETURN_IF_ERROR(caller.origin.Hold(int64_t{4096} * request.jobs_size(), "the plan"));
  std::vector<Planned> planned(request.jobs_size());
  std::vector<engine::Program*> programs;
  for (int i = 0; i < request.jobs_size(); ++i) {
    TD_RETURN_IF_ERROR(engine::Check(caller.interrupt));
    v1::JobResult& result = *response.add_results();
    Visit(request.jobs(i), result, [&](const auto& held, auto& answer) {
      if constexpr (kHasPhotos<decltype(held)>) {
        return Run(caller, held, answer);
      } else {
        return Plan(caller, held, planned[i]);
      }
    });
    if (result.code() == 0 && !result.has_detect_photos()) programs.push_back(&planned[i].program);
  }
  auto outcomes = runtime_.batcher.RunAll(programs, caller.interrupt, kMaxBatchResponseBytes);
  auto outcome = outcomes.begin();
  for (int i = 0; i < request.jobs_size(); ++i) {
    if (response.results(i).code() != 0) continue;
    Visit(request.jobs(i), *response.mutable_results(i), [&](const auto& held, auto& answer) {
      if constexpr (kHasPhotos<decltype(held)>) {
        return absl::OkStatus();
      } else if constexpr (kHasHead<decltype(held)>) {
        TD_RETURN_IF_ERROR(Answer(caller, held, std::move(*outcome++), metrics_, answer));
        if (!held.has_tracking()) return absl::OkStatus();
        // Join the camera's line only now. If all the jobs joined earlier, this thread could wait
        // behind a frame that it has yet to track itself.
        RequestFrames frames(runtime_, metrics_, caller);
        TD_RETURN_IF_ERROR(frames.Join(held.tracking(), answer.images_size()));
        return frames.Track(answer);
      } else {
        return Answer(caller, held, std::move(*outcome++), metrics_, answer);
      }
    });
  }
  return absl::OkStatus();
}

}  // namespace tensord::server
