#include "tensord/cli/camera_flags.h"

#include "tensord/proto/cameras.h"
#include "tensord/proto/convert.h"

namespace tensord::cli {

CameraFlags::CameraFlags(CLI::App& app)
    : options_(app, *v1::TrackOp::descriptor(), OpFlags::Subset{IsCameraOption, "Tracking"}) {
  CLI::Option* track =
      app.add_option("--track", camera_, "Track the images, in order, as frames of this camera")
          ->type_name("CAMERA")
          ->group("Tracking");
  app.add_option("--frame", frame_,
                 "The first one's number. Default: the one after the camera's last")
      ->group("Tracking")
      ->check(CLI::Range(int64_t{0}, int64_t{1} << 53).description(""))
      ->needs(track);
}

absl::StatusOr<v1::Tracking> CameraFlags::Read(const Remote& remote) const {
  v1::Tracking tracking;
  TD_RETURN_IF_ERROR(options_.Fill(remote, *tracking.mutable_options()));
  if (!camera_) {
    if (tracking.options().ByteSizeLong() == 0) return tracking;
    return Invalid("the options of tracking require --track CAMERA");
  }
  TD_RETURN_IF_ERROR(CheckUtf8(*camera_));
  v1::CameraFrame& frame = *tracking.add_frames();
  frame.set_camera(*camera_);
  if (frame_) frame.set_frame(*frame_);
  return tracking;
}

}  // namespace tensord::cli
