#include "tensord/engine/models/run_turns.h"

#include <absl/cleanup/cleanup.h>

namespace tensord::engine {
namespace {

constexpr std::chrono::milliseconds kBetweenLooks(20);

}  // namespace

RunTurns::RunTurns(int at_once) {
  for (int place = at_once - 1; place >= 0; --place) free_places_.push_back(place);
}

absl::Status RunTurns::Take(const Interrupt& interrupt, const std::function<absl::Status(int)>& run,
                            const std::function<void()>& stop) {
  std::unique_lock lock(mutex_);
  const auto own = line_.insert(line_.end(), {interrupt, stop});
  const absl::Cleanup leave = [&] {
    if (!lock.owns_lock()) lock.lock();
    if (own->place) free_places_.push_back(*own->place);
    line_.erase(own);
    FillPlaces();
    changed_.notify_all();
  };
  FillPlaces();
  if (own == line_.begin()) changed_.notify_all();
  while (!changed_.wait_for(lock, kBetweenLooks, [&] { return own->place.has_value(); })) {
    TD_RETURN_IF_ERROR(Check(interrupt));
  }
  lock.unlock();
  TD_RETURN_IF_ERROR(Check(interrupt));
  absl::Status status = run(*own->place);
  if (!status.ok()) TD_RETURN_IF_ERROR(Check(interrupt));
  return status;
}

void RunTurns::FillPlaces() {
  for (Turn& turn : line_) {
    if (free_places_.empty()) return;
    if (turn.place) continue;
    turn.place = free_places_.back();
    free_places_.pop_back();
  }
}

void RunTurns::Watch(const std::stop_token& ended) {
  std::unique_lock lock(mutex_);
  while (changed_.wait(lock, ended, [&] { return !line_.empty(); })) {
    if (changed_.wait_for(lock, kBetweenLooks, [&] { return line_.empty(); })) continue;
    for (const Turn& turn : line_) {
      if (turn.place && !Check(turn.interrupt).ok()) turn.stop();
    }
  }
}

}  // namespace tensord::engine
