#pragma once

#include <variant>

#include "tensord/server/monitor/log.h"
#include "tensord/server/server.h"

namespace tensord::server {

struct Flags {
  ServerOptions server;
  std::string device = "auto";
  engine::DeviceOptions device_options;
  LogOptions log;
  int threads = 0;
  absl::Duration drain_delay;
};

// Reads the command line and the environment. If it printed help or an error, it returns the exit
// status instead.
std::variant<Flags, int> ParseFlags(int argc, char** argv);

}  // namespace tensord::server
