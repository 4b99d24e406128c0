// ByteTrack, on the host: it follows objects from frame to frame by their motion and overlap.
#pragma once

#include <optional>

#include "tensord/kernels/boxes/scored_boxes.h"
#include "tensord/kernels/context.h"
#include "tensord/kernels/track/state.h"

namespace tensord::kernels {

struct TrackOptions {
  static constexpr int32_t kMostLostFrames = 100'000;

  absl::Status Check() const;

  float high_threshold = 0.5F;   // A detection needs this score to be matched first,
  float low_threshold = 0.1F;    // more than this to keep a track going,
  float birth_threshold = 0.6F;  // and this to start one.
  float match_threshold = 0.8F;  // A first match must cost less than this.
  int32_t max_lost_frames = 30;
  bool by_class = false;
  bool iou_only = false;  // The cost is 1 - IoU, and not 1 - IoU * score.
};

// In one frame, the pairs of a track and a detection that overlap enough to be matched.
inline constexpr int64_t kMostTrackPairs = 1 << 23;

// Of host memory, at most, for a frame.
int64_t TrackingBytes(int64_t tracks, int64_t detections);

// Takes `state` to the frame with this number, or else to the next. Frames that the number skips
// age the tracks. If it is the state's own frame, the detections must be those that it was made
// from, and it stays as it is. An earlier frame is OUT_OF_RANGE. After an error, discard the state.
//
// The tracks to report are then those whose status is kTracked.
absl::Status TrackFrame(const Context& context, const TrackOptions& options,
                        std::span<const ScoredBox> detections, std::optional<int64_t> frame,
                        TrackerState& state);

}  // namespace tensord::kernels
