#include "tensord/server/state/camera_lines.h"

#include <algorithm>

namespace tensord::server {
namespace {

// A frame that is sent again goes ahead of its first copy if that copy names a previous frame,
// which may never arrive.
bool ComesBefore(const v1::CameraFrame& frame, const v1::CameraFrame& other) {
  return frame.has_frame() && other.has_frame() &&
         (frame.frame() < other.frame() ||
          (frame.frame() == other.frame() && other.has_previous_frame()));
}

}  // namespace

CameraLines::Party::~Party() {
  if (places_.empty()) return;
  for (size_t frame = 0; frame < places_.size(); ++frame) {
    if (places_[frame].line) Leave(frame, false);
  }
  const MutexLock lock(lines_.mutex_);
  --lines_.requests_;
  if (--lines_.requests_of_[connection_] == 0) lines_.requests_of_.erase(connection_);
}

absl::Status CameraLines::Party::Join(const v1::CameraFrame& frame, Gate gate) {
  const MutexLock lock(lines_.mutex_);
  Lines& lines = lines_.lines_;
  if (!lines.contains(frame.camera())) {
    const auto first = lines.cbegin();
    const auto end = lines.cend();
    TD_RETURN_IF_ERROR(gate([&](absl::FunctionRef<void(const std::string&)> visit) {
      for (auto line = first; line != end; ++line) visit(line->first);
    }));
  }
  if (places_.empty()) {
    const auto own = lines_.requests_of_.find(connection_);
    if (lines_.requests_ == kMaxRequests ||
        (own != lines_.requests_of_.end() && own->second == kMaxRequestsOfConnection)) {
      return absl::ResourceExhaustedError(
          absl::StrCat("at most ", kMaxRequests, " requests with cameras can be under way, and ",
                       kMaxRequestsOfConnection, " of one connection"));
    }
    ++lines_.requests_;
    ++lines_.requests_of_[connection_];
  }
  const Lines::iterator line = lines.try_emplace(frame.camera()).first;
  std::list<Place*>& order = line->second.places;
  const auto later =
      std::ranges::find_if(order, [&](Place* other) { return ComesBefore(frame, other->frame); });
  order.insert(later, &places_.emplace_back(Place{frame, changed_, line}));
  ++waiting_;
  return absl::OkStatus();
}

absl::StatusOr<CameraLines::Party::Turn> CameraLines::Party::Await(
    const engine::Interrupt& interrupt) {
  constexpr std::chrono::milliseconds kInterruptPeriod{20};
  while (true) {
    TD_RETURN_IF_ERROR(engine::Check(interrupt));
    MutexLock lock(lines_.mutex_);
    const Clock::time_point now = Clock::now();
    for (size_t frame = 0; frame < places_.size(); ++frame) {
      const Place& place = places_[frame];
      if (!place.line) continue;
      Line& line = (*place.line)->second;
      if (line.in_turn != nullptr || line.places.front() != &place) continue;
      if (place.stands_aside && now < place.give_up) continue;
      line.in_turn = &place;
      return Turn{frame, now >= place.give_up};
    }
    changed_.wait_for(lock, kInterruptPeriod);
  }
}

void CameraLines::Party::StandAside(size_t frame) {
  const MutexLock lock(lines_.mutex_);
  Place& place = places_[frame];
  if (!place.line) return;
  place.stands_aside = true;
  Line& line = (*place.line)->second;
  line.in_turn = nullptr;
  line.places.front()->changed.notify_one();
}

void CameraLines::Party::Leave(size_t frame, bool was_tracked) {
  const MutexLock lock(lines_.mutex_);
  Place& place = places_[frame];
  if (!place.line) return;
  const Lines::iterator entry = *place.line;
  place.line.reset();
  --waiting_;
  Line& line = entry->second;
  line.places.remove(&place);
  if (line.in_turn == &place) line.in_turn = nullptr;
  for (Place* other : line.places) {
    other->stands_aside = false;
    if (!was_tracked && place.frame.has_frame() && other->frame.has_previous_frame() &&
        other->frame.previous_frame() == place.frame.frame()) {
      other->give_up = Clock::time_point::min();
    }
  }
  if (line.places.empty()) {
    lines_.lines_.erase(entry);
  } else {
    line.places.front()->changed.notify_one();
  }
}

}  // namespace tensord::server
