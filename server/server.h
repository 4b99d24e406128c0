#pragma once

#include <map>

#include <absl/time/time.h>

#include "tensord/engine/device/device.h"
#include "tensord/server/models/model_options.h"
#include "tensord/server/net/tls_files.h"
#include "tensord/server/state/camera_limits.h"
#include "tensord/v1/program.pb.h"

namespace tensord::server {

// docs/server.md describes these options as flags. An empty string means that one is not set.
struct ServerOptions {
  // HOST:PORT, where port 0 picks a free one, or unix:PATH.
  std::string listen = "127.0.0.1:50051";
  bool allow_unauthenticated = false;
  bool allow_shared_memory = false;
  int max_queue = engine::QueueLimits().requests;
  std::optional<int> max_batch;
  std::optional<int64_t> message_memory_limit;
  std::optional<int64_t> request_memory_limit;
  std::optional<absl::Duration> spin;
  absl::Duration stall_timeout = absl::Seconds(30);
  absl::Duration max_connection_age = absl::InfiniteDuration();
  absl::Duration drain_timeout = absl::Seconds(20);

  TlsFiles tls;
  std::string token_file;
  std::string health_listen;
  std::string metrics_listen;
  std::string http_listen;
  std::string deepstack_model;

  std::string state_dir;
  absl::Duration ttl = absl::InfiniteDuration();

  std::string jpeg_decoder = "auto";
  ModelOptions models;
  CameraLimits cameras;
};

// A running server with its store. Destroying it lets the requests in flight finish, for
// `drain_timeout` at most.
class Server {
 public:
  // `device` must outlive the server. The programs, the models and the state are loaded before it
  // listens.
  static absl::StatusOr<std::unique_ptr<Server>> Start(
      engine::Device& device, const ServerOptions& options,
      const std::map<std::string, v1::Program>& programs = {});

  virtual ~Server() = default;

  // What a client connects to.
  virtual const std::string& address() const = 0;
  // From now on health checks fail, while requests are still served.
  virtual void FailReadiness() = 0;
  // Reloads the models, and logs the result.
  virtual void ReloadModels() = 0;
};

}  // namespace tensord::server
