// The order of each camera's frames. Requests detect in any order, and then take turns to track.
#pragma once

#include <condition_variable>
#include <deque>
#include <list>
#include <map>
#include <optional>

#include <absl/functional/function_ref.h>

#include "tensord/core/mutex.h"
#include "tensord/engine/device/fair_queue.h"
#include "tensord/v1/tracking.pb.h"

namespace tensord::server {

// Each camera with frames under way has a line, in order of frame number or else of arrival.
// Thread-safe.
class CameraLines {
  struct Place;
  struct Line {
    std::list<Place*> places;
    const Place* in_turn = nullptr;
  };
  using Lines = std::map<std::string, Line>;

 public:
  // Each request that waits holds a thread.
  static constexpr int kMaxRequests = 2048;
  static constexpr int kMaxRequestsOfConnection = 1024;
  // How long a frame waits for a previous one that has not come.
  static constexpr std::chrono::seconds kPatience{2};

  // Join() calls the Gate before it starts a new line, and fails if the Gate does. The Gate gets an
  // EachCamera, with which it can visit the cameras that already have a line.
  using EachCamera = absl::FunctionRef<void(absl::FunctionRef<void(const std::string&)>)>;
  using Gate = absl::FunctionRef<absl::Status(EachCamera)>;

  // The frames of one request, indexed from 0 in the order in which they join. Frames that are
  // still in line when the Party is destroyed count as failed. Not thread-safe.
  class Party {
   public:
    struct Turn {
      size_t frame;
      bool is_last_chance;  // Its previous frame has failed, or has been waited for long enough.
    };

    Party(CameraLines& lines, engine::ConnectionId connection)
        : lines_(lines), connection_(connection) {}
    Party(const Party&) = delete;
    Party& operator=(const Party&) = delete;
    ~Party();

    // `frame` must outlive this.
    absl::Status Join(const v1::CameraFrame& frame, Gate gate);
    bool is_waiting() const { return waiting_ > 0; }

    // Waits until it is the turn of any of this party's frames. Taking them in any order means that
    // two requests can never wait for each other. The turn lasts until Leave() or StandAside().
    absl::StatusOr<Turn> Await(const engine::Interrupt& interrupt);
    // For a frame whose previous one has not been tracked: lets earlier frames pass.
    void StandAside(size_t frame);
    void Leave(size_t frame, bool was_tracked);

   private:
    CameraLines& lines_;
    const engine::ConnectionId connection_;
    std::deque<Place> places_;
    size_t waiting_ = 0;
    std::condition_variable changed_;
  };

 private:
  using Clock = std::chrono::steady_clock;

  struct Place {
    const v1::CameraFrame& frame;
    std::condition_variable& changed;
    std::optional<Lines::iterator> line;  // Until it leaves.
    bool stands_aside = false;
    Clock::time_point give_up = Clock::now() + kPatience;
  };

  Mutex mutex_;
  Lines lines_ ABSL_GUARDED_BY(mutex_);
  int requests_ ABSL_GUARDED_BY(mutex_) = 0;
  std::map<engine::ConnectionId, int> requests_of_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace tensord::server
