#pragma once

#include <thread>

#include <grpcpp/server_builder.h>

#include "tensord/core/descriptor.h"
#include "tensord/core/status.h"
#include "tensord/proto/private_api/grpc_server.h"

namespace tensord::server {

// Accepts the connections to one address, and hands them to gRPC. gRPC's own listener stops for
// good once the process has run out of file descriptors.
class Listener {
 public:
  // For HOST:PORT, where port 0 picks a free one, or unix:PATH. Clients can connect from now on,
  // and are answered after Start().
  static absl::StatusOr<std::unique_ptr<Listener>> Open(
      const std::string& address, grpc::ServerBuilder& builder,
      std::shared_ptr<grpc::ServerCredentials> credentials);

  // Refuses new connections. Those that gRPC has go on.
  ~Listener();

  // Once the builder's server is built. That must outlive this.
  void Start();

  // With the port that was bound.
  const std::string& address() const { return address_; }

 private:
  Listener() = default;

  absl::Status BindUnix(const std::string& path);
  absl::Status BindTcp(const std::string& address);
  void Serve(const std::stop_token& stop);
  // False if the process has no descriptor or memory for it.
  bool AcceptOne(int listening);

  std::string address_;
  std::string unix_path_;
  std::vector<FileDescriptor> sockets_;
  private_api::Acceptor acceptor_;
  std::jthread thread_;
};

}  // namespace tensord::server
