#include <semaphore.h>
#include <sysexits.h>

#include <csignal>

#include <absl/time/clock.h>
#include <tbb/global_control.h>
#include <tbb/info.h>

#include "tensord/core/process.h"
#include "tensord/formats/program_file.h"
#include "tensord/kernels/device_loss.h"
#include "tensord/server/flags.h"

namespace tensord::server {
namespace {

sem_t stop_requested;

// A handler, rather than sigwait: OpenBLAS starts threads before main can block a signal in them.
void CatchSignals() {
  sem_init(&stop_requested, 0, 0);
  for (const int signal : {SIGINT, SIGTERM}) {
    std::signal(signal, [](int /*signal*/) { sem_post(&stop_requested); });
  }
  // A closed log, or a limit on the size of files, fails the write and no more.
  for (const int signal : {SIGPIPE, SIGXFSZ}) std::signal(signal, SIG_IGN);
}

// Only a new process can use a lost GPU again. Nothing is torn down, since that would use it.
void ExitIfDeviceIsLost() {
  const absl::Status health = kernels::DeviceHealth();
  if (health.ok()) return;
  Log(Severity::kError, absl::StrCat("exiting: ", health.message()));
  absl::SleepFor(absl::Seconds(1));  // For the requests in flight to hear why they fail.
  std::_Exit(EX_SOFTWARE);
}

void AwaitStopSignal(absl::Time until) {
  while (absl::Now() < until) {
    const timespec next = absl::ToTimespec(std::min(until, absl::Now() + absl::Milliseconds(100)));
    if (sem_timedwait(&stop_requested, &next) == 0) return;
    ExitIfDeviceIsLost();
  }
}

absl::Status Serve(const Flags& flags) {
  CatchSignals();
  TuneProcess();
  // Each arena keeps its own peak of messages, and by default there are eight a core. With fewer
  // than one a core, threads would wait for each other's allocations.
  mallopt(M_ARENA_MAX, tbb::info::default_concurrency());
  const tbb::global_control threads(tbb::global_control::max_allowed_parallelism, flags.threads);
  std::map<std::string, v1::Program> programs;
  if (!flags.repository.empty()) {
    TD_ASSIGN_OR_RETURN(programs, formats::ReadProgramFolder(flags.repository));
  }
  TD_ASSIGN_OR_RETURN(const auto device, OpenDevice(flags.device, flags.device_options));
  TD_ASSIGN_OR_RETURN(auto server, Server::Start(*device, flags.server, programs));
  programs.clear();
  AwaitStopSignal(absl::InfiniteFuture());
  server->FailReadiness();
  Log(Severity::kInfo, "stopping");
  AwaitStopSignal(absl::Now() + flags.drain_delay);
  server.reset();
  return kernels::DeviceHealth();
}

}  // namespace
}  // namespace tensord::server

int main(int argc, char** argv) {
  using namespace tensord::server;
  const std::variant<Flags, int> parsed = ParseFlags(argc, argv);
  if (const int* exit_status = std::get_if<int>(&parsed)) return *exit_status;
  StartLog(std::get<Flags>(parsed).log);
  const absl::Status status = Serve(std::get<Flags>(parsed));
  if (!status.ok()) Log(Severity::kError, status.ToString());
  return status.ok() ? 0 : 1;
}
