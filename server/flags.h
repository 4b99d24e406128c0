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

// From the command line and the environment. Or the exit status, after printing help or an error.
std::variant<Flags, int> ParseFlags(int argc, char** argv);

}  // namespace tensord::server
