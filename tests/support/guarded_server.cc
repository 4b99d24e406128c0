// A server on a GuardedLane, for the tests that bring their expected values from Python.
//
//   guarded_server --listen ADDRESS --device DEVICE [--memory-limit BYTES]
//
// The limit is that for tensors, and also that for messages and for the rest of a request.
#include <unistd.h>

#include <csignal>

#include "tensord/server/server.h"
#include "tensord/tests/support/guarded_lane.h"

namespace tensord::test {
namespace {

absl::Status Serve(const std::string& address, const std::string& choice,
                   std::optional<int64_t> limit) {
  TD_ASSIGN_OR_RETURN(const auto real, engine::OpenDevice(choice));
  const engine::Interrupt never;
  TD_ASSIGN_OR_RETURN(const auto inner, real->lanes().Acquire(never));
  engine::Device device("guarded", limit.value_or(real->budget().limit()));
  device.lanes().Add(std::make_unique<GuardedLane>(device.budget(), *inner));
  TD_ASSIGN_OR_RETURN(
      const auto server,
      server::Server::Start(device, {.listen = address, .message_memory_limit = limit}));
  std::signal(SIGTERM, [](int /*signal*/) { _exit(0); });
  std::cerr << "[info] listening on " << server->address() << "\n";
  while (true) pause();
}

}  // namespace
}  // namespace tensord::test

int main(int argc, char** argv) {
  if (argc != 5 && argc != 7) return 1;
  const auto limit = argc == 7 ? std::optional<int64_t>(std::stoll(argv[6])) : std::nullopt;
  std::cerr << tensord::test::Serve(argv[2], argv[4], limit) << "\n";
  return 1;
}
