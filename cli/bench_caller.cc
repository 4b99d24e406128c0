#include "tensord/cli/bench_caller.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "tensord/client/stream.h"
#include "tensord/core/element.h"
#include "tensord/kernels/boxes/box.h"
#include "tensord/proto/convert.h"

namespace tensord::cli {
namespace {

// Sums and matrix products are the same only to rounding.
bool Agree(const v1::NamedTensor& one, const v1::NamedTensor& other) {
  const v1::Tensor& a = one.tensor();
  const v1::Tensor& b = other.tensor();
  if (a.dtype() != b.dtype() || !std::ranges::equal(a.shape(), b.shape())) return false;
  if (a.data() == b.data()) return true;
  const absl::StatusOr<TensorSpec> spec = SpecFromProto(a);
  if (!spec.ok() || !IsFloat(spec->dtype()) || a.data().size() != b.data().size()) return false;
  double largest = 0;
  double difference = 0;
  for (int64_t i = 0; i < spec->elements(); ++i) {
    const double x = NumberAt(a.data().data(), spec->dtype(), i);
    const double y = NumberAt(b.data().data(), spec->dtype(), i);
    if (std::isnan(x) != std::isnan(y)) return false;
    if (std::isfinite(x)) largest = std::max(largest, std::abs(x));
    difference = std::fmax(difference, std::abs(x - y));
  }
  return difference <= largest * (BlockBytes(spec->dtype()) == 2 ? 1e-2 : 1e-5);
}

std::string ComparedBytes(const v1::Kept& kept) { return kept.SerializeAsString(); }

// Tracks depend on the frames before.
std::string ComparedBytes(const v1::Detections& detections) {
  if (!detections.has_frame()) return detections.SerializeAsString();
  v1::Detections untracked = detections;
  untracked.clear_tracks();
  untracked.clear_track_boxes();
  untracked.clear_frame();
  return untracked.SerializeAsString();
}

// On a GPU, a model's rounding depends on the length of its batch. That moves scores a little, so a
// detection near the threshold may come or go, and a neighbour of nearly the same score may be kept
// in its place.
bool Covers(const v1::Detections& these, const v1::Detections& those) {
  constexpr float kRounding = 0.02F;
  const auto box_of = [](const v1::Detections& all, int i) {
    return kernels::Box{all.boxes(4 * i), all.boxes(4 * i + 1), all.boxes(4 * i + 2),
                        all.boxes(4 * i + 3)};
  };
  const auto are_near = [](const kernels::Box& a, const kernels::Box& b) {
    const float reach = 1 + std::max(a.x2 - a.x1, a.y2 - a.y1) / 3;
    return std::max({std::abs(a.x1 - b.x1), std::abs(a.y1 - b.y1), std::abs(a.x2 - b.x2),
                     std::abs(a.y2 - b.y2)}) <= reach;
  };
  for (int i = 0; i < those.scores_size(); ++i) {
    const float least = those.scores(i) - kRounding;
    bool is_covered = i > 0 && least < *those.scores().rbegin();
    for (int j = 0; j < these.scores_size() && these.scores(j) >= least && !is_covered; ++j) {
      is_covered =
          these.classes(j) == those.classes(i) && are_near(box_of(those, i), box_of(these, j));
    }
    if (!is_covered) return false;
  }
  return true;
}

bool Agree(const v1::JobResult& a, const v1::JobResult& b) {
  const auto same = [](const auto& x, const auto& y) {
    return ComparedBytes(x) == ComparedBytes(y);
  };
  const auto close = [](const v1::PhotoResult& x, const v1::PhotoResult& y) {
    return Covers(x.detections(), y.detections()) && Covers(y.detections(), x.detections());
  };
  return std::ranges::equal(a.detect_photos().photos(), b.detect_photos().photos(), close) &&
         std::ranges::equal(a.detect().images(), b.detect().images(), same) &&
         std::ranges::equal(a.nms().images(), b.nms().images(), same) &&
         std::ranges::equal(a.run().fetched(), b.run().fetched(),
                            [](const auto& x, const auto& y) { return Agree(x, y); });
}

Answer Check(const absl::StatusOr<v1::JobResult>& result, const v1::JobResult* expected) {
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
  if (answer.status.ok() && expected != nullptr && !Agree(*expected, *result)) {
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
      return Check(CallOnce(client, workload.request->job(), workload.options),
                   workload.expected.get());
    };
  }
  auto stream = std::make_shared<Stream>(
      client, CallOptions{.filter_anchors = workload.options.filter_anchors,
                          .camera = workload.options.camera});
  return [stream = std::move(stream), workload] {
    return Check(CallOn(*stream, workload.request), workload.expected.get());
  };
}

}  // namespace tensord::cli
