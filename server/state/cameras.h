// The server's cameras. A camera is only its tracker's state, which is a stored tensor.
#pragma once

#include "tensord/engine/device/device.h"
#include "tensord/kernels/track/state.h"
#include "tensord/server/state/camera_limits.h"
#include "tensord/server/state/camera_lines.h"
#include "tensord/server/state/store.h"
#include "tensord/v1/service.pb.h"

namespace tensord::server {

// Thread-safe.
class Cameras {
 public:
  Cameras(engine::Device& device, Store& store) : device_(device), store_(store) {}

  // Before any other call.
  void Limit(const CameraLimits& limits) { limits_ = limits; }
  CameraLines& lines() { return lines_; }

  // Fails if the frame is malformed, or if a new camera would exceed the limit on cameras.
  absl::Status Join(const v1::CameraFrame& frame, CameraLines::Party& party);
  // These two are for a frame whose turn it is.
  absl::StatusOr<bool> HasTrackedPrevious(const v1::CameraFrame& frame,
                                          const engine::Origin& origin,
                                          const engine::Interrupt& interrupt) const;
  // Adds the tracks to `detections`, and returns any warnings.
  absl::StatusOr<std::vector<std::string>> Track(const v1::CameraFrame& frame, v1::TrackOp op,
                                                 const engine::Origin& origin,
                                                 const engine::Interrupt& interrupt,
                                                 v1::Detections& detections);

  absl::StatusOr<std::vector<v1::CameraInfo>> List(const engine::Origin& origin,
                                                   const engine::Interrupt& interrupt) const;
  int64_t size() const { return std::ssize(States()); }
  absl::Status Reset(const std::string& camera, const engine::Origin& origin,
                     const engine::Interrupt& interrupt);

 private:
  // The stored tensors that have the name and the shape of a camera's state.
  Bindings States() const;
  absl::Status CheckRoomFor(const std::string& camera, CameraLines::EachCamera each_in_line) const;
  absl::StatusOr<kernels::TrackerState::Summary> SummaryOf(
      const Binding& state, const engine::Demand& demand, const engine::Interrupt& interrupt) const;

  engine::Device& device_;
  Store& store_;
  CameraLimits limits_;
  CameraLines lines_;
};

}  // namespace tensord::server
