#include "tensord/engine/ops/track.h"

#include "tensord/engine/ops/enums.h"
#include "tensord/engine/ops/host_views.h"

namespace tensord::engine {
namespace {

using kernels::ScoredBox;
using kernels::TrackerState;

// The padded outputs, on the host.
struct TrackRows {
  void Write(int64_t image, const TrackerState& state, std::span<const ScoredBox> found) const {
    const int64_t rows = std::ssize(ids) / std::ssize(counts);
    const int64_t end = (image + 1) * rows;
    int64_t row = image * rows;
    for (const kernels::Track& track : state.tracks) {
      // Only a forged state could have two tracks of one detection.
      if (track.status != kernels::Track::kTracked || row == end) continue;
      ids[row] = track.id;
      boxes[row] = FromCorners(track.motion.box(), format);
      scores[row] = found[track.detection].score;
      classes[row] = track.class_id;
      detections[row++] = track.detection;
    }
    counts[image] = static_cast<int32_t>(row - image * rows);
    invalid[image] = static_cast<int32_t>(
        std::ranges::count_if(found, [](const ScoredBox& box) { return !box.IsValid(); }));
    for (; row < end; ++row) {
      ids[row] = classes[row] = detections[row] = -1;
      boxes[row] = {};
      scores[row] = 0;
    }
  }

  kernels::BoxFormat format;
  std::span<int64_t> ids;
  std::span<kernels::Quad> boxes;
  std::span<float> scores;
  std::span<int32_t> classes, detections, counts, invalid;
};

struct TrackPlan {
  enum Output {
    kState,
    kIds,
    kBoxes,
    kScores,
    kClasses,
    kDetections,
    kCounts,
    kInvalid,
    kFrame,
    kElapsed,
    kOutputCount
  };

  absl::Status DeclareOutputs(int64_t most_tracks, Binder& binder) {
    const int64_t images = inputs.images();
    const int64_t rows = inputs.rows();
    TD_ASSIGN_OR_RETURN(
        out[kState],
        binder.Output({"state", DType::kF64, {1 + most_tracks, TrackerState::kColumns}}));
    state_rows = &binder.LengthInUse();
    for (int next = kIds; OutputSpec & spec : std::array<OutputSpec, kOutputCount - 1>{{
                              {"ids", DType::kI64, {images, rows}, OutputSpec::kRows},
                              {"boxes", DType::kF32, {images, rows, 4}, OutputSpec::kRows},
                              {"scores", DType::kF32, {images, rows}, OutputSpec::kRows},
                              {"classes", DType::kI32, {images, rows}, OutputSpec::kRows},
                              {"detections", DType::kI32, {images, rows}, OutputSpec::kRows},
                              {"counts", DType::kI32, {images}, OutputSpec::kCounts},
                              {"invalid", DType::kI32, {images}},
                              {"frame", DType::kI64, {}},
                              {"elapsed", DType::kI64, {}},
                          }}) {
      TD_ASSIGN_OR_RETURN(out[next++], binder.Output(std::move(spec)));
    }
    return absl::OkStatus();
  }

  void CheckScores(std::span<const ScoredBox> found) const {
    const auto high = std::ranges::find_if(found, [](auto& box) { return box.score > 1; });
    if (high == found.end()) return;
    const std::string warning =
        "track: some scores are above 1, but the thresholds and the matching expect 0 to 1";
    if (std::ranges::count(*warnings, warning) == 0) warnings->push_back(warning);
  }

  absl::Status Run(kernels::Context& context) const {
    HostViews host(context);
    kernels::ScoredBoxInputs in = inputs;
    const TensorView* old = state;
    TD_RETURN_IF_ERROR(host.Read({&in.boxes, &in.scores, &in.classes, &in.counts, &old}));
    std::span<const double> old_values;
    if (old != nullptr) old_values = {old->as<double>(), static_cast<size_t>(old->spec.elements())};
    TD_ASSIGN_OR_RETURN(TrackerState next, InContext("state", TrackerState::Read(old_values)));
    const TrackRows rows = {format,
                            host.Output<int64_t>(out[kIds]),
                            host.Output<kernels::Quad>(out[kBoxes]),
                            host.Output<float>(out[kScores]),
                            host.Output<int32_t>(out[kClasses]),
                            host.Output<int32_t>(out[kDetections]),
                            host.Output<int32_t>(out[kCounts]),
                            host.Output<int32_t>(out[kInvalid])};
    const int64_t before = next.frame;
    int64_t first = before;
    for (int64_t image = 0; image < in.images(); ++image) {
      if (image > 0) TD_RETURN_IF_ERROR(context.CheckInterrupt());
      TD_ASSIGN_OR_RETURN(const std::vector<ScoredBox> found, in.Read(image, format));
      CheckScores(found);
      TD_RETURN_IF_ERROR(
          TrackFrame(context, options, found, image == 0 ? frame : std::nullopt, next));
      if (image == 0) first = next.frame;
      rows.Write(image, next, found);
    }
    if (next.rows() > out[kState]->spec.dim(0)) {
      return absl::InternalError("there are more tracks than were planned for");
    }
    next.Write(host.Output<double>(out[kState]));
    *state_rows = next.rows();
    host.Output<int64_t>(out[kFrame])[0] = first;
    host.Output<int64_t>(out[kElapsed])[0] =
        before == TrackerState::kNoFrame && first != before ? 1 : first - before;
    return host.Finish();
  }

  kernels::TrackOptions options;
  kernels::BoxFormat format = kernels::BoxFormat::kXyxy;
  std::optional<int64_t> frame;
  kernels::ScoredBoxInputs inputs;
  const TensorView* state = nullptr;
  std::array<const TensorView*, kOutputCount> out{};
  std::optional<int64_t>* state_rows = nullptr;
  std::vector<std::string>* warnings = nullptr;
};

// An upper bound on the number of tracks in `state`, from its shape.
absl::StatusOr<int64_t> TracksIn(const TensorView* state) {
  constexpr int64_t kMostTracks = 10'000'000;
  if (state == nullptr || state->spec.elements() == 0) return 0;
  if (TrackerState::HasShapeOfOne(state->spec) && state->spec.dim(0) <= kMostTracks) {
    return state->spec.dim(0) - 1;
  }
  return Invalid("state: expected what track returned, as f64 [1 to ", kMostTracks, ", ",
                 TrackerState::kColumns, "], got ", state->spec.ToString());
}

}  // namespace

absl::StatusOr<kernels::TrackOptions> ReadTrackOptions(const v1::TrackOp& op) {
  kernels::TrackOptions options = {.by_class = op.by_class(), .iou_only = op.iou_only()};
  if (op.has_high_threshold()) {
    options.high_threshold = op.high_threshold();
    options.birth_threshold = std::min(op.high_threshold() + 0.1F, 1.0F);
  }
  if (op.has_low_threshold()) options.low_threshold = op.low_threshold();
  if (op.has_birth_threshold()) options.birth_threshold = op.birth_threshold();
  if (op.has_match_threshold()) options.match_threshold = op.match_threshold();
  if (op.has_max_lost_frames()) options.max_lost_frames = op.max_lost_frames();
  TD_RETURN_IF_ERROR(options.Check());
  return options;
}

absl::StatusOr<Kernel> Bind(const v1::TrackOp& op, Binder& binder) {
  TrackPlan plan = {.warnings = &binder.warnings()};
  kernels::ScoredBoxInputs& in = plan.inputs;
  TD_ASSIGN_OR_RETURN(plan.options, ReadTrackOptions(op));
  TD_RETURN_IF_ERROR(ReadEnum("box_format", op.box_format(), plan.format));
  if (op.has_frame()) plan.frame = op.frame();
  TD_ASSIGN_OR_RETURN(in.boxes, binder.Input("boxes", op.boxes()));
  TD_ASSIGN_OR_RETURN(in.scores, binder.Input("scores", op.scores()));
  TD_ASSIGN_OR_RETURN(in.classes, binder.OptionalInput("classes", op.classes()));
  TD_ASSIGN_OR_RETURN(in.counts, binder.OptionalInput("counts", op.counts(), kIndices));
  TD_ASSIGN_OR_RETURN(plan.state, binder.OptionalInput("state", op.state()));
  TD_RETURN_IF_ERROR(in.Check(plan.format));
  if (plan.options.by_class && in.classes == nullptr) {
    return Invalid("by_class: expected classes with it, got none");
  }
  TD_ASSIGN_OR_RETURN(const int64_t old_tracks, TracksIn(plan.state));
  // A new track survives only with a recent detection of its own, which bounds the track count.
  const int64_t longest_life = plan.options.max_lost_frames + 3;
  const int64_t tracks = old_tracks + in.rows() * std::min(in.images(), longest_life);
  TD_RETURN_IF_ERROR(plan.DeclareOutputs(tracks, binder));

  absl::InlinedVector<const TensorView*, 16> tensors = {in.boxes, in.scores, in.classes, in.counts,
                                                        plan.state};
  tensors.insert(tensors.end(), plan.out.begin(), plan.out.end());
  const auto real = [](int64_t number) { return static_cast<double>(number); };
  const double in_gap = plan.frame ? 30 * real(old_tracks) * real(longest_life) : 0;
  const double in_frames = real(in.images()) * (real(tracks) * real(300 + 16 * in.rows()) + 500);
  TD_RETURN_IF_ERROR(HostViews::Declare(binder, tensors, kernels::TrackingBytes(tracks, in.rows()),
                                        in_gap + in_frames));
  return [plan](kernels::Context& context) { return plan.Run(context); };
}

}  // namespace tensord::engine
