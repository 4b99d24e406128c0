#include "tensord/server/state/cameras.h"

#include "tensord/proto/cameras.h"
#include "tensord/server/state/stored_programs.h"
#include "tensord/server/state/transfer.h"

namespace tensord::server {
namespace {

using kernels::TrackerState;

absl::Status CheckCameraName(const std::string& camera) {
  constexpr size_t kLongest = 255 - kCameraPrefix.size();
  if (camera.empty() || camera.size() > kLongest) {
    return Invalid("camera: expected a name of 1 to ", kLongest, " bytes, got ", camera.size());
  }
  return InContext("camera", engine::CheckName(camera));
}

absl::Status CheckFrameNumbers(const v1::CameraFrame& frame) {
  TD_RETURN_IF_ERROR(TrackerState::CheckFrameNumber(frame.frame()));
  if (!frame.has_previous_frame() ||
      (frame.previous_frame() >= 0 && frame.previous_frame() < frame.frame())) {
    return absl::OkStatus();
  }
  return Invalid("previous_frame: expected it with a higher frame, got ", frame.previous_frame());
}

absl::Status InStateOf(const std::string& camera, const absl::Status& status) {
  return InContext(absl::StrCat("the stored tensor ", Quoted(StateNameOf(camera))), status);
}

absl::Status CheckIsState(const TensorSpec& spec) {
  if (TrackerState::HasShapeOfOne(spec)) return absl::OkStatus();
  return Invalid("expected a tracker's state, got ", spec.ToString());
}

void AddTracks(engine::Outcome& outcome, v1::Detections& detections) {
  detections.mutable_tracks()->Resize(detections.scores_size(), -1);
  *detections.mutable_track_boxes() = detections.boxes();
  const std::span<const float> boxes = outcome.Find("boxes")->values<float>();
  const std::span<const int64_t> ids = outcome.Find("ids")->values<int64_t>();
  for (size_t row = 0; const int32_t index : outcome.Find("detections")->values<int32_t>()) {
    detections.set_tracks(index, ids[row]);
    std::ranges::copy(boxes.subspan(4 * row++, 4),
                      detections.mutable_track_boxes()->Mutable(4 * index));
  }
  const int64_t elapsed = outcome.Find("elapsed")->values<int64_t>()[0];
  v1::TrackedFrame& frame = *detections.mutable_frame();
  frame.set_number(outcome.Find("frame")->values<int64_t>()[0]);
  frame.set_dropped(std::max<int64_t>(elapsed - 1, 0));
  frame.set_repeated(elapsed == 0);
}

}  // namespace

absl::Status Cameras::Join(const v1::CameraFrame& frame, CameraLines::Party& party) {
  TD_RETURN_IF_ERROR(CheckCameraName(frame.camera()));
  TD_RETURN_IF_ERROR(CheckFrameNumbers(frame));
  return party.Join(frame, [&](CameraLines::EachCamera each_in_line) {
    return CheckRoomFor(frame.camera(), each_in_line);
  });
}

absl::Status Cameras::CheckRoomFor(const std::string& camera,
                                   CameraLines::EachCamera each_in_line) const {
  if (const auto state = store_.Find(StateNameOf(camera)); state.ok()) {
    return InStateOf(camera, CheckIsState((*state)->spec));
  }
  int64_t most = store_.size();
  each_in_line([&](const std::string& /*other*/) { ++most; });
  if (most < limits_.count) return absl::OkStatus();
  const Bindings states = States();
  int64_t count = std::ssize(states);
  each_in_line(
      [&](const std::string& other) { count += states.contains(StateNameOf(other)) ? 0 : 1; });
  if (count < limits_.count) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      absl::StrCat("the camera ", Quoted(camera), " would be more than the ", limits_.count,
                   " that --max-cameras allows; reset one, or wait for an idle one to expire"));
}

absl::StatusOr<bool> Cameras::HasTrackedPrevious(const v1::CameraFrame& frame,
                                                 const engine::Origin& origin,
                                                 const engine::Interrupt& interrupt) const {
  if (!frame.has_previous_frame()) return true;
  const absl::StatusOr<Binding> state = Store::Snapshot(store_).Stat(StateNameOf(frame.camera()));
  if (!state.ok()) return false;
  const auto summary =
      SummaryOf(*state, {.admitted = true, .connection = origin.connection}, interrupt);
  if (!summary.ok()) return InStateOf(frame.camera(), summary.status());
  return summary->frame >= frame.previous_frame();
}

absl::StatusOr<std::vector<std::string>> Cameras::Track(const v1::CameraFrame& frame,
                                                        v1::TrackOp op,
                                                        const engine::Origin& origin,
                                                        const engine::Interrupt& interrupt,
                                                        v1::Detections& detections) {
  const int64_t count = detections.scores_size();
  *op.mutable_boxes()->mutable_tensor() = TensorOfList(detections.boxes(), {count, 4});
  *op.mutable_scores()->mutable_tensor() = TensorOfList(detections.scores(), {count});
  *op.mutable_classes()->mutable_tensor() = TensorOfList(detections.classes(), {count});
  if (frame.has_frame()) op.set_frame(frame.frame());
  const std::string name = StateNameOf(frame.camera());
  const auto fetch = [](const char* output) { return engine::Destination{output, false, true}; };
  const engine::Step step = {&op,
                             {{.name = name, .store = true},
                              fetch("ids"),
                              fetch("boxes"),
                              {},
                              {},
                              fetch("detections"),
                              {},
                              {},
                              fetch("frame"),
                              fetch("elapsed")}};
  // Retry if another request resets or replaces the state meanwhile.
  while (true) {
    const Binding old = Store::Snapshot(store_).Stat(name).value_or(Binding());
    engine::Scope scope;
    op.clear_state();
    if (old.tensor != nullptr) {
      TD_RETURN_IF_ERROR(InStateOf(frame.camera(), CheckIsState(old.tensor->spec)));
      op.mutable_state()->set_name(name);
      scope[name] = {old.tensor};
    }
    // The frames of one request run one after another, so each gives its memory back.
    engine::Charge charge(origin.budget());
    engine::Program program;
    TD_RETURN_IF_ERROR(
        PlanOnStore(store_, scope, {.origin = {origin.connection, &charge}}, {&step, 1}, program));
    program.publish = [&](engine::NamedTensors tensors,
                          const engine::Interrupt& check) -> absl::StatusOr<int64_t> {
      // A state that its user made persistent keeps the lifetime that it was given.
      const Lifetime lifetime = old.persistent ? Lifetime() : Lifetime{limits_.idle_time};
      TD_ASSIGN_OR_RETURN(
          const Bindings bound,
          store_.Publish(std::move(tensors), lifetime,
                         {{{name, old.version}}, check, {.connection = origin.connection}}));
      return bound.begin()->second.version;
    };
    engine::Demand demand = DemandOf(program, device_.lanes().backend());
    demand.admitted = true;
    absl::StatusOr<engine::Outcome> outcome = QueueAndExecute(device_, program, interrupt, demand);
    if (absl::IsAborted(outcome.status())) continue;
    TD_RETURN_IF_ERROR(outcome.status());
    AddTracks(*outcome, detections);
    detections.mutable_frame()->set_camera(frame.camera());
    return std::move(outcome->warnings);
  }
}

absl::StatusOr<std::vector<v1::CameraInfo>> Cameras::List(
    const engine::Origin& origin, const engine::Interrupt& interrupt) const {
  TD_ASSIGN_OR_RETURN(const Bindings stored, store_.List(std::string(kCameraPrefix), origin));
  std::vector<v1::CameraInfo> listed;
  for (const auto& [name, state] : stored) {
    const auto summary =
        SummaryOf(state, {.admitted = !listed.empty(), .connection = origin.connection}, interrupt);
    if (absl::IsInvalidArgument(summary.status())) continue;  // It is some other tensor.
    TD_RETURN_IF_ERROR(summary.status());
    TD_RETURN_IF_ERROR(origin.Hold(1024, "the list"));
    v1::CameraInfo& info = listed.emplace_back();
    info.set_name(name.substr(kCameraPrefix.size()));
    info.set_last_frame(summary->frame);
    info.set_tracks(summary->tracks);
    info.set_last_id(summary->last_id);
    *info.mutable_state() = InfoOf(name, state);
  }
  return listed;
}

absl::Status Cameras::Reset(const std::string& camera, const engine::Origin& origin,
                            const engine::Interrupt& interrupt) {
  TD_RETURN_IF_ERROR(CheckCameraName(camera));
  const std::string name = StateNameOf(camera);
  const engine::Demand demand = {.connection = origin.connection};
  while (true) {
    const absl::StatusOr<Binding> state = Store::Snapshot(store_).Stat(name);
    if (!state.ok())
      return absl::NotFoundError(absl::StrCat("there is no camera ", Quoted(camera)));
    TD_RETURN_IF_ERROR(InStateOf(camera, SummaryOf(*state, demand, interrupt).status()));
    absl::Status removed = store_.Remove(name, {{{name, state->version}}, interrupt, demand});
    if (!absl::IsAborted(removed)) return removed;
  }
}

Bindings Cameras::States() const {
  Bindings states = store_.List(std::string(kCameraPrefix)).value_or(Bindings());
  std::erase_if(states, [](const auto& entry) {
    return !TrackerState::HasShapeOfOne(entry.second.tensor->spec);
  });
  return states;
}

absl::StatusOr<TrackerState::Summary> Cameras::SummaryOf(const Binding& state,
                                                         const engine::Demand& demand,
                                                         const engine::Interrupt& interrupt) const {
  TD_RETURN_IF_ERROR(CheckIsState(state.tensor->spec));
  std::array<double, TrackerState::kColumns> row{};
  TD_RETURN_IF_ERROR(ReadStored(device_, *state.tensor, 0,
                                {reinterpret_cast<char*>(row.data()), sizeof(row)}, interrupt,
                                demand));
  return TrackerState::Summary::Read(row);
}

}  // namespace tensord::server
