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

  float high_threshold = 0.5F;   // The lowest score for the first round of matching.
  float low_threshold = 0.1F;    // A lower-scoring detection must exceed this to continue a track.
  float birth_threshold = 0.6F;  // The lowest score that starts a track.
  float match_threshold = 0.8F;  // A first match must cost less than this.
  int32_t max_lost_frames = 30;
  bool by_class = false;
  bool iou_only = false;  // The cost is 1 - IoU, and not 1 - IoU * score.
};

// In one frame, the pairs of a track and a detection that overlap enough to be matched.
inline constexpr int64_t kMostTrackPairs = 1 << 23;

// Of host memory, at most, for a frame.
int64_t TrackingBytes(int64_t tracks, int64_t detections);

// Advances `state` to `frame`, or by default to the next frame. Skipped frames age the tracks. If
// `frame` is the state's current frame, the detections must be the same as before, and the state
// does not change. An earlier frame is OUT_OF_RANGE. After an error, discard the state.
//
// The tracks to report are then those whose status is kTracked.
absl::Status TrackFrame(const Context& context, const TrackOptions& options,
                        std::span<const ScoredBox> detections, std::optional<int64_t> frame,
                        TrackerState& state);

}  // namespace tensord::kernels
