#include "tensord/kernels/track/state.h"

#include <algorithm>
#include <cstring>

namespace tensord::kernels {
namespace {

constexpr double kStateMark = 0x5452414B;  // "TRAK"
constexpr double kStateVersion = 1;

struct StoredTrack {
  double id, class_id, status, expired, first_frame, last_frame, detection;
  std::array<double, 4> detected_box;
  Motion motion;
};
static_assert(sizeof(StoredTrack) == TrackerState::kColumns * sizeof(double));

bool IsWholeWithin(double value, int64_t least, int64_t most) {
  return value >= static_cast<double>(least) && value <= static_cast<double>(most) &&
         value == static_cast<double>(static_cast<int64_t>(value));
}

bool IsSound(const StoredTrack& row, int64_t previous_id, const TrackerState& state) {
  const bool is_current = row.last_frame == static_cast<double>(state.frame);
  return IsWholeWithin(row.id, previous_id + 1, state.last_id) &&
         IsWholeWithin(row.class_id, INT32_MIN, INT32_MAX) &&
         IsWholeWithin(row.status, Track::kUnconfirmed, Track::kLost) &&
         IsWholeWithin(row.expired, 0, 1) && IsWholeWithin(row.first_frame, 0, state.frame) &&
         IsWholeWithin(row.last_frame, 0, state.frame) &&
         is_current == (row.status != int{Track::kLost}) &&
         IsWholeWithin(row.detection, 0, is_current ? state.detections - 1 : INT32_MAX);
}

}  // namespace

absl::StatusOr<TrackerState::Summary> TrackerState::Summary::Read(std::span<const double> row) {
  if (row[0] != kStateMark) return Invalid("expected a tracker's state, got another tensor");
  if (row[1] != kStateVersion) {
    return Invalid("expected a tracker's state of version ", kStateVersion, ", got version ",
                   row[1]);
  }
  if (!IsWholeWithin(row[2], kNoFrame, kHighestNumber) ||
      !IsWholeWithin(row[3], 0, kHighestNumber) || !IsWholeWithin(row[4], 0, INT32_MAX) ||
      !IsWholeWithin(row[5], 0, INT32_MAX)) {
    return Invalid("expected a tracker's state, got one whose first row is damaged");
  }
  const auto at = [&](int column) { return static_cast<int64_t>(row[column]); };
  return Summary{at(2), at(3), at(4), at(5)};
}

absl::Status TrackerState::CheckFrameNumber(int64_t number) {
  if (number >= 0 && number <= kHighestNumber) return absl::OkStatus();
  return Invalid("frame: expected 0 to ", kHighestNumber, ", got ", number);
}

absl::StatusOr<TrackerState> TrackerState::Read(std::span<const double> values) {
  if (values.empty()) return TrackerState();
  TD_ASSIGN_OR_RETURN(const Summary summary, Summary::Read(values));
  if (const int64_t rows = std::ssize(values) / kColumns; summary.tracks >= rows) {
    return Invalid("expected the ", summary.tracks + 1, " rows of this tracker's state, got ",
                   rows);
  }
  TrackerState state = {summary.frame, summary.last_id, summary.detections};
  state.tracks.reserve(values.size() / kColumns);
  for (int64_t index = 1, previous_id = 0; index <= summary.tracks; ++index) {
    const std::span<const double> numbers = values.subspan(index * kColumns, kColumns);
    StoredTrack row;
    std::memcpy(static_cast<void*>(&row), numbers.data(), sizeof(row));
    if (!IsSound(row, previous_id, state) ||
        !std::ranges::all_of(numbers, [](double number) { return std::isfinite(number); })) {
      return Invalid("expected a tracker's state, got one whose row ", index, " is damaged");
    }
    previous_id = static_cast<int64_t>(row.id);
    const auto side = [&](int i) { return static_cast<float>(row.detected_box[i]); };
    state.tracks.push_back({.id = previous_id,
                            .class_id = static_cast<int32_t>(row.class_id),
                            .status = static_cast<Track::Status>(static_cast<int>(row.status)),
                            .expired = row.expired != 0,
                            .first_frame = static_cast<int64_t>(row.first_frame),
                            .last_frame = static_cast<int64_t>(row.last_frame),
                            .detection = static_cast<int32_t>(row.detection),
                            .detected_box = {side(0), side(1), side(2), side(3)},
                            .motion = row.motion});
  }
  return state;
}

void TrackerState::Write(std::span<double> values) const {
  const auto real = [](auto number) { return static_cast<double>(number); };
  const std::array<double, kColumns> summary = {
      kStateMark, kStateVersion, real(frame), real(last_id), real(tracks.size()), real(detections)};
  double* next = std::ranges::copy(summary, values.data()).out;
  for (const Track& track : tracks) {
    const auto [x1, y1, x2, y2] = track.detected_box;
    const StoredTrack row = {real(track.id),        real(track.class_id),    real(track.status),
                             real(track.expired),   real(track.first_frame), real(track.last_frame),
                             real(track.detection), {x1, y1, x2, y2},        track.motion};
    std::memcpy(next, &row, sizeof(row));
    next += kColumns;
  }
  std::fill(next, values.data() + values.size(), 0);
}

}  // namespace tensord::kernels
