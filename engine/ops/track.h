#pragma once

#include "tensord/kernels/track/byte_track.h"
#include "tensord/v1/tracking.pb.h"

namespace tensord::engine {

// Reads and checks the thresholds and the other options of the algorithm.
absl::StatusOr<kernels::TrackOptions> ReadTrackOptions(const v1::TrackOp& op);

}  // namespace tensord::engine
