#pragma once

#include "tensord/cli/op_flags.h"

namespace tensord::cli {

// --track and --frame, and the options of the tracker.
class CameraFlags {
 public:
  explicit CameraFlags(CLI::App& app);

  // Leaves the request alone if no camera is named.
  template <typename Request>
  absl::Status Fill(const Remote& remote, Request& request) const {
    TD_ASSIGN_OR_RETURN(v1::Tracking tracking, Read(remote));
    if (!tracking.frames().empty()) *request.mutable_tracking() = std::move(tracking);
    return absl::OkStatus();
  }

 private:
  absl::StatusOr<v1::Tracking> Read(const Remote& remote) const;

  std::optional<std::string> camera_;
  std::optional<int64_t> frame_;
  OpFlags options_;
};

}  // namespace tensord::cli
