#pragma once

#include <functional>
#include <thread>
#include <vector>

#include "tensord/core/descriptor.h"
#include "tensord/core/status.h"

namespace tensord::server {

// How many file descriptors the process may have.
size_t DescriptorLimit();

// Accepts the connections to one address, and hands them to a transport. gRPC's own listener stops
// for good once the process has run out of file descriptors.
class Listener {
 public:
  // Takes ownership of `connection`, which was accepted on the socket `listening`.
  using Adopter = std::function<void(int listening, int connection)>;

  // For HOST:PORT, where port 0 picks a free one, or unix:PATH. Clients can connect from now on,
  // and are answered after Start().
  static absl::StatusOr<std::unique_ptr<Listener>> Open(const std::string& address, Adopter adopt);

  // Refuses new connections. Those that were handed over go on.
  ~Listener();

  // Call this once the transport is ready. The transport must outlive the listener.
  void Start();

  // With the port that was bound.
  const std::string& address() const { return address_; }

 private:
  Listener() = default;

  absl::Status BindUnix(const std::string& path);
  absl::Status BindTcp(const std::string& address);
  void Serve(const std::stop_token& stop);
  // Returns false if the process has no descriptor or memory for another connection.
  bool AcceptOne(int listening);

  std::string address_;
  std::string unix_path_;
  std::vector<FileDescriptor> sockets_;
  Adopter adopt_;
  std::jthread thread_;
};

}  // namespace tensord::server
