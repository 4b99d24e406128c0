#include "tensord/server/api/tracking.h"

#include "tensord/engine/ops/track.h"
#include "tensord/proto/cameras.h"
#include "tensord/server/api/limits.h"

namespace tensord::server {
namespace {

absl::Status CheckOnlyOptions(const v1::TrackOp& op) {
  std::vector<const google::protobuf::FieldDescriptor*> given;
  v1::TrackOp::GetReflection()->ListFields(op, &given);
  for (const auto* field : given) {
    if (IsCameraOption(*field)) continue;
    return Invalid(field->name(), ": expected none among the options, since the server sets it");
  }
  return engine::ReadTrackOptions(op).status();
}

std::vector<v1::CameraFrame> ConsecutiveFrames(const v1::CameraFrame& first, int64_t count) {
  std::vector<v1::CameraFrame> frames(count, first);
  // A first number that is too high is refused later.
  const bool is_numbered = first.has_frame() && first.frame() <= INT64_MAX - count;
  for (int64_t i = 1; i < count && is_numbered; ++i) {
    frames[i].set_frame(first.frame() + i);
  }
  return frames;
}

}  // namespace

const std::vector<std::string>& TrackingOptionNames() {
  static const auto* const names = [] {
    auto* all = new std::vector(FieldNames(*v1::CameraFrame::descriptor()));
    for (int i = 0; i < v1::TrackOp::descriptor()->field_count(); ++i) {
      const auto& field = *v1::TrackOp::descriptor()->field(i);
      if (IsCameraOption(field)) all->push_back(field.name());
    }
    return all;
  }();
  return *names;
}

bool IsTrackingOption(const std::string& name) {
  return name == "track" || std::ranges::count(TrackingOptionNames(), name) > 0;
}

absl::Status SetTrackingOption(const std::string& name, const std::string& text,
                               v1::Tracking& tracking) {
  // The command line names a camera with --track.
  const auto* field =
      v1::CameraFrame::descriptor()->FindFieldByName(name == "track" ? "camera" : name);
  if (field == nullptr) {
    field = v1::TrackOp::descriptor()->FindFieldByName(name);
    return InContext(name, ParseAttribute(text, field, *tracking.mutable_options()));
  }
  if (tracking.frames().empty()) tracking.add_frames();
  return InContext(name, ParseAttribute(text, field, *tracking.mutable_frames(0)));
}

absl::Status RequestFrames::Join(const v1::Tracking& tracking, int64_t images) {
  if (caller_.origin.stateless) return RefuseStateless();
  TD_RETURN_IF_ERROR(CheckOnlyOptions(tracking.options()));
  const int given = tracking.frames_size();
  if (given == 0) return Invalid("camera: expected one with the options of tracking, got none");
  if (given != 1 && given != images) {
    return Invalid("camera: expected one for all ", images, " images or one for each, got ", given);
  }
  if (images > kMaxJobs) {
    return Invalid("expected at most ", kMaxJobs, " frames to track in one call, got ", images);
  }
  TD_RETURN_IF_ERROR(caller_.origin.Hold(
      images * 2 * (512 + static_cast<int64_t>(tracking.frames(0).ByteSizeLong())), "the plan"));
  options_ = tracking.options();
  frames_ = given == 1 ? ConsecutiveFrames(tracking.frames(0), images)
                       : std::vector(tracking.frames().begin(), tracking.frames().end());
  for (const v1::CameraFrame& frame : frames_) TD_RETURN_IF_ERROR(cameras_.Join(frame, party_));
  return absl::OkStatus();
}

absl::Status RequestFrames::Track(std::span<Image> images) {
  for (size_t i = 0; i < frames_.size(); ++i) {
    if (images[i].detections == nullptr) party_.Leave(i, false);
  }
  while (party_.is_waiting()) {
    TD_ASSIGN_OR_RETURN(const auto turn, party_.Await(caller_.interrupt));
    Image& image = images[turn.frame];
    const absl::StatusOr<bool> is_done = TakeTurn(turn, image);
    if (is_done.ok() && !*is_done) {
      party_.StandAside(turn.frame);
      continue;
    }
    party_.Leave(turn.frame, is_done.ok());
    if (is_done.ok()) continue;
    TD_RETURN_IF_ERROR(engine::Check(caller_.interrupt));
    image.status = InContext(absl::StrCat("the camera ", Quoted(frames_[turn.frame].camera())),
                             is_done.status());
  }
  return absl::OkStatus();
}

absl::Status RequestFrames::Track(v1::DetectResponse& response) {
  std::vector<Image> images;
  for (v1::Detections& found : *response.mutable_images()) {
    images.push_back({&found, response.mutable_warnings()});
  }
  absl::Status status = Track(images);
  for (const Image& image : images) status.Update(image.status);
  return status;
}

absl::StatusOr<bool> RequestFrames::TakeTurn(CameraLines::Party::Turn turn, Image& image) {
  const v1::CameraFrame& frame = frames_[turn.frame];
  TD_ASSIGN_OR_RETURN(const bool is_next,
                      cameras_.HasTrackedPrevious(frame, caller_.origin, caller_.interrupt));
  if (!is_next) {
    if (!turn.is_last_chance) return false;
    return absl::AbortedError(absl::StrCat("frame ", frame.frame(), " was to follow frame ",
                                           frame.previous_frame(),
                                           ", which has not been tracked; send it again"));
  }
  TD_RETURN_IF_ERROR(
      caller_.origin.Hold(int64_t{96} * image.detections->scores_size(), "the answer"));
  TD_ASSIGN_OR_RETURN(
      std::vector<std::string> warnings,
      cameras_.Track(frame, options_, caller_.origin, caller_.interrupt, *image.detections));
  for (std::string& warning : warnings) {
    if (std::ranges::count(*image.warnings, warning) == 0) image.warnings->Add(std::move(warning));
  }
  metrics_.RecordFrame(image.detections->frame());
  return true;
}

}  // namespace tensord::server
