// Memory that this process shares with a server on the same host, so that tensors need not cross
// the socket. The server must run with --allow-shared-memory.
#pragma once

#include <span>

#include "tensord/client/client.h"

namespace tensord {

// The region is unregistered when it is destroyed, or within about a second if this process dies.
// Do not touch the part that a request uses until its response has arrived.
class SharedRegion {
 public:
  // New system memory, all zero.
  static absl::StatusOr<SharedRegion> Create(const Client& client, int64_t bytes,
                                             const CallOptions& options = {});
  // Shares part of an allocation from cudaMalloc. The memory must be on the server's GPU, which
  // must be this thread's current device, and must outlive the region. Before sending a request,
  // wait for the stream that writes the memory.
  static absl::StatusOr<SharedRegion> ShareCuda(const Client& client, void* device_memory,
                                                int64_t bytes, const CallOptions& options = {});

  ~SharedRegion();
  SharedRegion(SharedRegion&&) noexcept;
  SharedRegion& operator=(SharedRegion&&) noexcept;

  const std::string& name() const;
  // Empty for CUDA memory.
  std::span<char> host_memory() const;

  // Operand() makes an input, and Window() makes room for an output in RunRequest's `windows`.
  // Offsets and lengths are in bytes.
  v1::Operand Operand(const TensorSpec& spec, int64_t offset = 0) const;
  v1::Window Window(int64_t offset, int64_t length) const;

 private:
  struct State;

  explicit SharedRegion(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

}  // namespace tensord
