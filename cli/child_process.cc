#include "tensord/cli/child_process.h"

#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <utility>

namespace tensord::cli {

// A socket, unlike a pipe, can be written without the risk of SIGPIPE.
absl::StatusOr<std::unique_ptr<ChildProcess>> ChildProcess::Start(
    std::vector<std::string> arguments) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    return absl::ErrnoToStatus(errno, "socketpair");
  }
  std::vector<char*> words(arguments.size() + 1);
  std::ranges::transform(arguments, words.begin(), [](std::string& word) { return word.data(); });
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
  pid_t id = 0;
  const int error = posix_spawnp(&id, words[0], &actions, nullptr, words.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  if (error == 0) return std::unique_ptr<ChildProcess>(new ChildProcess(id, fdopen(ends[0], "r")));
  close(ends[0]);
  return absl::ErrnoToStatus(error, "cannot run " + arguments[0]);
}

ChildProcess::~ChildProcess() {
  if (id_ != 0) {
    kill(id_, SIGKILL);
    waitpid(id_, nullptr, 0);
  }
  static_cast<void>(std::fclose(socket_));
}

bool ChildProcess::Write(std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t sent = send(fileno(socket_), bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (sent < 0) return false;
    bytes.remove_prefix(sent);
  }
  return true;
}

bool ChildProcess::Finish() {
  shutdown(fileno(socket_), SHUT_WR);
  int status = 0;
  return id_ != 0 && waitpid(std::exchange(id_, 0), &status, 0) > 0 && status == 0;
}

void ChildProcess::StopReading() const { shutdown(fileno(socket_), SHUT_RD); }

}  // namespace tensord::cli
