// Tracks the images of a request as frames of cameras, whether they came as photos or as a head.
#pragma once

#include "tensord/server/api/caller.h"
#include "tensord/server/monitor/metrics.h"

namespace tensord::server {

// The camera, its frame numbers, and the options of track that a caller may set.
const std::vector<std::string>& TrackingOptionNames();
bool IsTrackingOption(const std::string& name);
// From text as the command line spells it.
absl::Status SetTrackingOption(const std::string& name, const std::string& text,
                               v1::Tracking& tracking);

class RequestFrames {
 public:
  struct Image {
    v1::Detections* detections = nullptr;  // Null for an image that has failed.
    google::protobuf::RepeatedPtrField<std::string>* warnings = nullptr;
    absl::Status status;  // Of its tracking.
  };

  RequestFrames(Runtime& runtime, Metrics& metrics, const Caller& caller)
      : cameras_(runtime.cameras),
        metrics_(metrics),
        caller_(caller),
        party_(cameras_.lines(), caller.origin.connection) {}

  // Checks the request, and puts each image in line among its camera's frames. Later frames wait
  // until these are tracked or this object is destroyed.
  absl::Status Join(const v1::Tracking& tracking, int64_t images);
  // Waits for each image's turn, and tracks it. It fails only if the caller is interrupted.
  absl::Status Track(std::span<Image> images);
  // The same for a head. It tracks all the images that it can, and returns the first error.
  absl::Status Track(v1::DetectResponse& response);

 private:
  // Tracks one image. Returns false if the image must still wait for its previous frame.
  absl::StatusOr<bool> TakeTurn(CameraLines::Party::Turn turn, Image& image);

  Cameras& cameras_;
  Metrics& metrics_;
  const Caller& caller_;
  v1::TrackOp options_;
  std::vector<v1::CameraFrame> frames_;
  CameraLines::Party party_;
};

}  // namespace tensord::server
