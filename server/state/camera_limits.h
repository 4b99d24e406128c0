#pragma once

#include <absl/time/time.h>

namespace tensord::server {

struct CameraLimits {
  int count = 1024;
  absl::Duration idle_time = absl::Minutes(10);
};

}  // namespace tensord::server
