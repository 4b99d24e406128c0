#pragma once

#include <sys/types.h>

#include <cstdio>
#include <memory>
#include <vector>

#include "tensord/core/status.h"

namespace tensord::cli {

// A program from the PATH, started without a shell. Its standard input and output are connected to
// this object, and it shares our standard error. Destroying this object kills the program.
class ChildProcess {
 public:
  static absl::StatusOr<std::unique_ptr<ChildProcess>> Start(std::vector<std::string> arguments);
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;
  ~ChildProcess();

  std::FILE* output() const { return socket_; }
  // Returns false if the program no longer reads its input.
  bool Write(std::string_view bytes) const;
  // Closes the program's input, waits for it to exit, and returns whether it succeeded.
  bool Finish();
  // Makes a blocked read of output() return. Any thread may call this.
  void StopReading() const;

 private:
  ChildProcess(pid_t id, std::FILE* socket) : id_(id), socket_(socket) {}

  pid_t id_;  // 0 once it has been waited for.
  std::FILE* const socket_;
};

}  // namespace tensord::cli
