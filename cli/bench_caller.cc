#include "tensord/cli/bench_caller.h"

#include <random>

#include "tensord/client/stream.h"

namespace tensord::cli {
namespace {

Answer Check(const absl::StatusOr<v1::JobResult>& result, const Workload& workload) {
  Answer answer = {result.ok() ? StatusOf(*result) : result.status(),
                   std::chrono::steady_clock::now()};
  if (!answer.status.ok()) return answer;
  answer.timings = result->has_detect() ? result->detect().timings()
                   : result->has_nms()  ? result->nms().timings()
                                        : result->run().timings();
  for (const v1::PhotoResult& photo : result->detect_photos().photos()) {
    answer.status.Update(StatusOf(photo));
    answer.timings = photo.timings();
  }
  if (answer.status.ok() && workload.expected != nullptr &&
      !Agree(*workload.expected, *result, workload.rounding)) {
    answer.status = absl::DataLossError(
        "an answer differs from the first; if it is meant to, run with --no-verify");
  }
  return answer;
}

absl::StatusOr<v1::JobResult> CallOn(Stream& stream,
                                     const std::shared_ptr<const v1::StreamRequest>& request) {
  if (absl::Status sent = stream.Send(request); !sent.ok() && !absl::IsAborted(sent)) return sent;
  TD_ASSIGN_OR_RETURN(v1::StreamResponse response, stream.Receive());
  if (request->has_job()) return std::move(*response.mutable_result());
  return v1::JobResult();  // The refusal of an empty job is the stream's ping.
}

// The camera is reset once the request is no longer used.
void GiveCamera(const Client& client, Workload& workload) {
  const std::string name = absl::StrCat("bench/", std::random_device()(), std::random_device()());
  const std::shared_ptr<v1::StreamRequest> request(
      new v1::StreamRequest(*workload.request),
      [client, name, options = workload.options](v1::StreamRequest* unused) {
        delete unused;
        client.ResetCamera(name, options).IgnoreError();
      });
  v1::Job& job = *request->mutable_job();
  v1::Tracking& tracking = job.has_detect() ? *job.mutable_detect()->mutable_tracking()
                                            : *job.mutable_detect_photos()->mutable_tracking();
  tracking.add_frames()->set_camera(name);
  workload.request = request;
  workload.options.camera = name;
}

}  // namespace

absl::StatusOr<v1::JobResult> CallOnce(const Client& client, const v1::Job& job,
                                       const CallOptions& options) {
  v1::JobResult result;
  if (job.has_detect()) {
    TD_ASSIGN_OR_RETURN(*result.mutable_detect(), client.Detect(job.detect(), options));
  } else if (job.has_detect_photos()) {
    TD_ASSIGN_OR_RETURN(*result.mutable_detect_photos(),
                        client.DetectPhotos(job.detect_photos(), options));
  } else if (job.has_nms()) {
    TD_ASSIGN_OR_RETURN(*result.mutable_nms(), client.Nms(job.nms(), options));
  } else if (job.has_run()) {
    TD_ASSIGN_OR_RETURN(*result.mutable_run(), client.Run(job.run(), options));
  } else {
    TD_RETURN_IF_ERROR(client.ServerInfo(options).status());
  }
  return result;
}

absl::StatusOr<Caller> NewCaller(const Remote& remote, Workload workload) {
  TD_ASSIGN_OR_RETURN(const Client client, Client::Create(remote.address, remote.settings));
  if (workload.cameras) GiveCamera(client, workload);
  if (!workload.stream) {
    return [client, workload] {
      return Check(CallOnce(client, workload.request->job(), workload.options), workload);
    };
  }
  auto stream = std::make_shared<Stream>(
      client, CallOptions{.filter_anchors = workload.options.filter_anchors,
                          .camera = workload.options.camera});
  return [stream = std::move(stream), workload] {
    return Check(CallOn(*stream, workload.request), workload);
  };
}

}  // namespace tensord::cli
