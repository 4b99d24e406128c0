#pragma once

#include "tensord/cli/command.h"

namespace tensord::cli {

// For the commands that store files.
class LifetimeFlags {
 public:
  explicit LifetimeFlags(CLI::App& app) {
    app.add_flag("--persist", persist_, "Keep it on the server's disk, across restarts");
    app.add_option("--ttl", ttl_, "Have it expire after this long, such as 60s");
  }

  absl::StatusOr<CallOptions> AddedTo(CallOptions options) const {
    options.persist = persist_;
    if (ttl_) {
      TD_ASSIGN_OR_RETURN(options.ttl, ParseDuration("--ttl", *ttl_));
    }
    return options;
  }

 private:
  bool persist_ = false;
  std::optional<std::string> ttl_;
};

}  // namespace tensord::cli
