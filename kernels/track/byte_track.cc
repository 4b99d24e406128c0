#include "tensord/kernels/track/byte_track.h"

#include <algorithm>

#include "tensord/kernels/arguments.h"
#include "tensord/kernels/boxes/overlap_tree.h"
#include "tensord/kernels/track/assignment.h"

namespace tensord::kernels {
namespace {

// Limits on the cost, 1 less the overlap.
constexpr float kLowMatchLimit = 0.5F;
constexpr float kConfirmationLimit = 0.7F;
constexpr float kDuplicateLimit = 0.15F;

void PredictAll(TrackerState& state) {
  for (Track& track : state.tracks) {
    if (track.status == Track::kLost) track.motion.velocities[Motion::kHeight] = 0;
    if (track.status != Track::kUnconfirmed) track.motion.Predict();
  }
}

// A skipped frame moves the tracks and ages them. Unlike an empty frame, it is no evidence that an
// object has gone. Otherwise a camera that drops every other frame could never confirm a track.
void SkipFrame(const TrackOptions& options, TrackerState& state) {
  PredictAll(state);
  const auto is_stale = [&](const Track& track) {
    return state.frame - track.last_frame > options.max_lost_frames;
  };
  std::erase_if(state.tracks, [&](const Track& track) {
    return track.status == Track::kLost ? track.expired
                                        : track.status == Track::kUnconfirmed && is_stale(track);
  });
  for (Track& track : state.tracks) {
    if (!is_stale(track)) continue;
    track.status = Track::kLost;
    track.expired = true;
  }
}

// Updates a state with one frame's detections. `state.frame` must already be that frame's number.
class FrameUpdate {
 public:
  FrameUpdate(const Context& context, const TrackOptions& options,
              std::span<const ScoredBox> detections, TrackerState& state)
      : context_(context), options_(options), detections_(detections), state_(state) {}

  absl::Status Run(bool is_first) {
    Indices high;
    Indices low;
    high.reserve(detections_.size());
    for (int32_t i = 0; i < std::ssize(detections_); ++i) {
      if (!detections_[i].IsValid()) continue;
      if (detections_[i].score >= options_.high_threshold) {
        high.push_back(i);
      } else if (detections_[i].score > options_.low_threshold) {
        low.push_back(i);
      }
    }
    PredictAll(state_);
    const bool by_score = !options_.iou_only;
    TD_RETURN_IF_ERROR(
        Match(Unmatched(Track::kTracked, Track::kLost), high, options_.match_threshold, by_score));
    TD_RETURN_IF_ERROR(Match(Unmatched(Track::kTracked), low, kLowMatchLimit, false));
    TD_RETURN_IF_ERROR(Match(Unmatched(Track::kUnconfirmed), high, kConfirmationLimit, by_score));
    AgeUnmatched();
    TD_RETURN_IF_ERROR(StartTracks(high, is_first ? Track::kTracked : Track::kUnconfirmed));
    state_.detections = std::ssize(detections_);
    return RemoveDuplicates();
  }

 private:
  using Indices = std::vector<int32_t>;

  template <typename... Statuses>
  std::vector<Track*> Unmatched(Statuses... statuses) const {
    std::vector<Track*> tracks;
    tracks.reserve(state_.tracks.size());
    for (Track& track : state_.tracks) {
      if (track.last_frame < state_.frame && ((track.status == statuses) || ...)) {
        tracks.push_back(&track);
      }
    }
    return tracks;
  }

  bool AreApart(int32_t a, int32_t b) const { return options_.by_class && a != b; }

  absl::StatusOr<PairCosts> CostsOf(const std::vector<Track*>& tracks, const Indices& candidates,
                                    float limit, bool by_score) const {
    std::vector<Box> boxes(candidates.size());
    std::ranges::transform(candidates, boxes.begin(), [&](int i) { return detections_[i].box; });
    const OverlapTree tree(boxes);
    PairCosts costs = {.columns = static_cast<int32_t>(candidates.size())};
    costs.pairs.reserve(2 * tracks.size());
    costs.row_starts.reserve(tracks.size() + 1);
    SearchPacer pacer(context_);
    for (const Track* track : tracks) {
      const Box predicted = track->motion.box();
      bool fits = true;
      tree.Search(predicted, [&](int32_t column) {
        pacer.Count();
        const ScoredBox& found = detections_[candidates[column]];
        const float cost = 1 - IouOf(predicted, found.box) * (by_score ? found.score : 1);
        if (!(cost < limit) || AreApart(track->class_id, found.class_id)) return;
        fits = std::ssize(costs.pairs) < kMostTrackPairs;
        if (fits) costs.pairs.push_back({column, cost});
      });
      if (!fits) {
        return Invalid("expected at most ", kMostTrackPairs,
                       " pairs of a track and a box that overlap enough to match, got more; apply "
                       "NMS to the boxes first");
      }
      costs.EndRow();
      TD_RETURN_IF_ERROR(pacer.AfterSearch());
    }
    return costs;
  }

  // The candidates that are matched leave the list.
  absl::Status Match(const std::vector<Track*>& tracks, Indices& candidates, float limit,
                     bool by_score) {
    if (tracks.empty() || candidates.empty()) return absl::OkStatus();
    TD_RETURN_IF_ERROR(context_.CheckInterrupt());
    TD_ASSIGN_OR_RETURN(const PairCosts costs, CostsOf(tracks, candidates, limit, by_score));
    TD_ASSIGN_OR_RETURN(const Indices columns, Assign(context_, costs, limit));
    for (size_t row = 0; row < tracks.size(); ++row) {
      if (columns[row] == kUnassigned) continue;
      Track& track = *tracks[row];
      NoteMatch(track, std::exchange(candidates[columns[row]], kUnassigned));
      track.motion.Correct(track.detected_box);
      track.status = Track::kTracked;
    }
    std::erase(candidates, kUnassigned);
    return absl::OkStatus();
  }

  void NoteMatch(Track& track, int32_t detection) const {
    track.last_frame = state_.frame;
    track.detection = detection;
    track.detected_box = detections_[detection].box;
    track.class_id = detections_[detection].class_id;
  }

  // As in the reference, a track can still be matched in the frame after it expires. If it is, it
  // ends as soon as it is lost again.
  void AgeUnmatched() {
    std::erase_if(state_.tracks, [&](const Track& track) {
      return track.last_frame < state_.frame &&
             (track.status == Track::kUnconfirmed || track.expired);
    });
    for (Track& track : state_.tracks) {
      const int64_t unseen = state_.frame - track.last_frame;
      if (unseen == 0) continue;
      track.expired = track.status == Track::kLost && unseen > options_.max_lost_frames;
      track.status = Track::kLost;
    }
  }

  absl::Status StartTracks(const Indices& candidates, Track::Status status) {
    for (const int32_t detection : candidates) {
      if (detections_[detection].score < options_.birth_threshold) continue;
      if (state_.last_id == TrackerState::kHighestNumber) {
        return Invalid("expected a state with ids to spare, got one that has used them all");
      }
      Track track = {.id = ++state_.last_id, .status = status, .first_frame = state_.frame};
      NoteMatch(track, detection);
      track.motion = Motion::StartingAt(track.detected_box);
      state_.tracks.push_back(track);
    }
    return absl::OkStatus();
  }

  // Of a lost track and another in nearly the same place, the one that has lived longer stays.
  absl::Status RemoveDuplicates() {
    std::vector<Track*> lost = Unmatched(Track::kLost);
    if (lost.empty() || lost.size() == state_.tracks.size()) return absl::OkStatus();
    std::erase_if(lost, [](const Track* track) { return !IsFinite(track->motion.box()); });
    std::vector<Box> boxes(lost.size());
    std::ranges::transform(lost, boxes.begin(), [](Track* track) { return track->motion.box(); });
    const OverlapTree tree(boxes);
    const auto life = [](const Track& track) { return track.last_frame - track.first_frame; };
    constexpr int64_t kRemovedId = 0;
    SearchPacer pacer(context_);
    for (Track& track : state_.tracks) {
      if (track.status == Track::kLost) continue;
      const Box box = track.motion.box();
      tree.Search(box, [&](int32_t index) {
        pacer.Count();
        Track& other = *lost[index];
        if (1 - IouOf(box, boxes[index]) < kDuplicateLimit &&
            !AreApart(track.class_id, other.class_id)) {
          (life(track) > life(other) ? other : track).id = kRemovedId;
        }
      });
      TD_RETURN_IF_ERROR(pacer.AfterSearch());
    }
    std::erase_if(state_.tracks, [](const Track& track) { return track.id == kRemovedId; });
    return absl::OkStatus();
  }

  const Context& context_;
  const TrackOptions& options_;
  const std::span<const ScoredBox> detections_;
  TrackerState& state_;
};

// Boxes need only be close, since a model may round differently in a batch of another size.
absl::Status CheckIsRepeat(std::span<const ScoredBox> detections, const TrackerState& state) {
  const auto is_unchanged = [&](const Track& track) {
    if (track.status == Track::kLost) return true;
    const Box& box = detections[track.detection].box;
    return std::bit_cast<std::array<float, 4>>(box) ==
               std::bit_cast<std::array<float, 4>>(track.detected_box) ||
           IouOf(box, track.detected_box) > 0.95F;
  };
  if (std::ssize(detections) == state.detections &&
      std::ranges::all_of(state.tracks, is_unchanged)) {
    return absl::OkStatus();
  }
  return absl::OutOfRangeError(absl::StrCat("frame: expected a number above ", state.frame,
                                            ", got that one again with other detections"));
}

}  // namespace

absl::Status TrackOptions::Check() const {
  TD_RETURN_IF_ERROR(CheckFraction("high_threshold", high_threshold));
  TD_RETURN_IF_ERROR(CheckFraction("low_threshold", low_threshold));
  TD_RETURN_IF_ERROR(CheckFraction("birth_threshold", birth_threshold));
  TD_RETURN_IF_ERROR(CheckFraction("match_threshold", match_threshold));
  if (max_lost_frames >= 0 && max_lost_frames <= kMostLostFrames) return absl::OkStatus();
  return Invalid("max_lost_frames: expected 0 to ", kMostLostFrames, ", got ", max_lost_frames);
}

int64_t TrackingBytes(int64_t tracks, int64_t detections) {
  // A list that grows holds its old and its new memory for a moment.
  constexpr int64_t kBytesPerTrack = 3 * sizeof(Track) + 64;
  constexpr int64_t kBytesPerPair = 3 * sizeof(PairCosts::Pair);
  return (tracks + detections) * (kBytesPerTrack + OverlapTree::kBytesPerBox) +
         std::min(tracks * detections, kMostTrackPairs) * kBytesPerPair;
}

absl::Status TrackFrame(const Context& context, const TrackOptions& options,
                        std::span<const ScoredBox> detections, std::optional<int64_t> frame,
                        TrackerState& state) {
  const bool is_first = state.frame == TrackerState::kNoFrame;
  const int64_t number = frame.value_or(is_first ? 1 : state.frame + 1);
  TD_RETURN_IF_ERROR(TrackerState::CheckFrameNumber(number));
  if (number == state.frame) return CheckIsRepeat(detections, state);
  if (number < state.frame) {
    return absl::OutOfRangeError(absl::StrCat("frame: expected a number above ", state.frame,
                                              ", which has been tracked, got ", number));
  }
  while (!state.tracks.empty() && ++state.frame < number) {
    SkipFrame(options, state);
    TD_RETURN_IF_ERROR(context.CheckInterrupt());
  }
  state.frame = number;
  return FrameUpdate(context, options, detections, state).Run(is_first);
}

}  // namespace tensord::kernels
