#pragma once

#include <sys/types.h>

#include <cstdio>
#include <memory>
#include <vector>

#include "tensord/core/status.h"

namespace tensord::cli {

// A program from the PATH, started without a shell. Its standard input and output are connected to
// this object, and its standard error is ours. Destroying this ends it.
class ChildProcess {
 public:
  static absl::StatusOr<std::unique_ptr<ChildProcess>> Start(std::vector<std::string> arguments);
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;
  ~ChildProcess();

  std::FILE* output() const { return socket_; }
  // False if it no longer reads.
  bool Write(std::string_view bytes) const;
  // Ends its input, waits for it, and tells whether it succeeded.
  bool Finish();
  // Makes a read of its output return, from any thread.
  void StopReading() const;

 private:
  ChildProcess(pid_t id, std::FILE* socket) : id_(id), socket_(socket) {}

  pid_t id_;  // 0 once it has been waited for.
  std::FILE* const socket_;
};

}  // namespace tensord::cli
