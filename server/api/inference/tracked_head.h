// A head whose parameters name a camera.
#pragma once

#include "tensord/engine/exec/outcome.h"
#include "tensord/server/api/tracking.h"

namespace tensord::server {

inline constexpr std::array kTrackOutputs = {"tracks", "track_boxes", "frames"};

// Tracks the fetched outputs of detect, and adds kTrackOutputs to them.
absl::Status AddTrackOutputs(RequestFrames& frames, engine::Outcome& outcome);

}  // namespace tensord::server
