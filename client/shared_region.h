// Memory that this process shares with a server on the same host, so that tensors need not cross
// the socket. The server must run with --allow-shared-memory.
#pragma once

#include <span>

#include "tensord/client/client.h"

namespace tensord {

// It is unregistered when it is destroyed, or within a second or so if this process dies. Leave a
// part of it alone from sending a request that uses that part until the response has come.
class SharedRegion {
 public:
  // New system memory, all zero.
  static absl::StatusOr<SharedRegion> Create(const Client& client, int64_t bytes,
                                             const CallOptions& options = {});
  // Part of an allocation from cudaMalloc, on the server's GPU, which must be this thread's current
  // one. It must outlive the region. Wait for the stream that writes it before sending a request.
  static absl::StatusOr<SharedRegion> ShareCuda(const Client& client, void* device_memory,
                                                int64_t bytes, const CallOptions& options = {});

  ~SharedRegion();
  SharedRegion(SharedRegion&&) noexcept;
  SharedRegion& operator=(SharedRegion&&) noexcept;

  const std::string& name() const;
  // Empty for CUDA memory.
  std::span<char> host_memory() const;

  // An input, and room for an output in RunRequest's `windows`. Offsets and lengths are in bytes.
  v1::Operand Operand(const TensorSpec& spec, int64_t offset = 0) const;
  v1::Window Window(int64_t offset, int64_t length) const;

 private:
  struct State;

  explicit SharedRegion(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

}  // namespace tensord
