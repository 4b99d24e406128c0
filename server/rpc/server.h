#pragma once

#include <map>

#include "tensord/server/device/device.h"
#include "tensord/v1/program.pb.h"

namespace tensord::server {

struct ServerOptions {
  // HOST:PORT, where port 0 picks a free one, or unix:PATH.
  std::string listen = "127.0.0.1:50051";
  // Needed to listen beyond loopback, since anyone who can connect can use every tensor.
  bool allow_unauthenticated = false;
  // Lets callers name this host's shared memory, which the server then reads and writes.
  bool allow_shared_memory = false;
  // Requests that may wait for a lane.
  int max_queue = QueueLimits().requests;
  // Images of different requests that may share launches. Default: 32 on a GPU, and 1 on the CPU.
  std::optional<int> max_batch;
};

// A running gRPC server with its store, and the standard health and reflection services.
// Destroying it lets the requests in flight finish, for a few seconds at most.
class Server {
 public:
  // `device` must outlive the server. The programs are registered before it listens.
  static absl::StatusOr<std::unique_ptr<Server>> Start(
      Device& device, const ServerOptions& options,
      const std::map<std::string, v1::Program>& programs = {});

  virtual ~Server() = default;

  // What a client connects to.
  virtual const std::string& address() const = 0;
};

}  // namespace tensord::server
