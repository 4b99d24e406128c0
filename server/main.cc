#include <semaphore.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <sysexits.h>

#include <csignal>

#include <absl/time/clock.h>
#include <tbb/global_control.h>
#include <tbb/parallel_for.h>
#include <tbb/task_arena.h>

#include "tensord/core/host.h"
#include "tensord/core/process.h"
#include "tensord/formats/program_file.h"
#include "tensord/kernels/device_loss.h"
#include "tensord/server/flags.h"

namespace tensord::server {
namespace {

sem_t stop_requested;
std::atomic<bool> reload_requested = false;

// A handler, rather than sigwait: OpenBLAS starts threads before main can block a signal in them.
void CatchSignals(const ModelOptions& options) {
  sem_init(&stop_requested, 0, 0);
  for (const int signal : {SIGINT, SIGTERM}) {
    std::signal(signal, [](int /*signal*/) { sem_post(&stop_requested); });
  }
  if (!options.models.empty() || !options.repository.empty()) {
    std::signal(SIGHUP, [](int /*signal*/) { reload_requested = true; });
  }
  // Writing to a closed log, or past the file size limit, must fail the write and not the process.
  for (const int signal : {SIGPIPE, SIGXFSZ}) std::signal(signal, SIG_IGN);
}

// Each connection takes a descriptor, and the usual soft limit is only 1,024.
void RaiseDescriptorLimit() {
  rlimit limit = {};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

// oneTBB starts its threads on first use, and ends the process if it cannot. So start them all now,
// before any request depends on them.
void StartWorkers(int threads) {
  threads = std::min(threads, tbb::this_task_arena::max_concurrency());
  const absl::Time give_up = absl::Now() + absl::Seconds(1);
  std::atomic<int> started = 0;
  const auto wait_for_all = [&](int /*thread*/) {
    ++started;
    while (started < threads && absl::Now() < give_up) absl::SleepFor(absl::Microseconds(100));
  };
  tbb::parallel_for(0, threads, wait_for_all, tbb::simple_partitioner());
}

// If the system refuses a thread during start-up, our code or oneTBB throws. Nothing is served yet,
// so this reports the exception like any other failure to start.
[[noreturn]] void ExitAfterException() {
  try {
    if (const std::exception_ptr thrown = std::current_exception()) std::rethrow_exception(thrown);
  } catch (const std::exception& error) {
    Log(Severity::kError,
        absl::StrCat("cannot start: ", error.what(), "; check the limits on threads and memory"));
  }
  std::_Exit(1);
}

// Only a new process can use a lost GPU again. No destructors run, since they would use the GPU.
void ExitIfDeviceIsLost() {
  const absl::Status health = kernels::DeviceHealth();
  if (health.ok()) return;
  Log(Severity::kError, absl::StrCat("exiting: ", health.message()));
  absl::SleepFor(absl::Seconds(1));  // For the requests in flight to hear why they fail.
  std::_Exit(EX_SOFTWARE);
}

void AwaitStopSignal(Server& server, absl::Time until) {
  while (absl::Now() < until) {
    const timespec next = absl::ToTimespec(std::min(until, absl::Now() + absl::Milliseconds(100)));
    if (sem_timedwait(&stop_requested, &next) == 0) return;
    ExitIfDeviceIsLost();
    if (reload_requested.exchange(false)) server.ReloadModels();
  }
}

// Some work cannot be interrupted, such as a write to a stuck disk, and a client can be slow to
// close. No acknowledged change depends on either, so the process need not wait for them. This uses
// a signal because a thread may not be available.
void ExitAfter(absl::Duration delay) {
  std::signal(SIGALRM, [](int /*signal*/) { std::_Exit(kernels::device_loss ? EX_SOFTWARE : 0); });
  const itimerval timer = {.it_value = absl::ToTimeval(delay)};
  setitimer(ITIMER_REAL, &timer, nullptr);
}

absl::Status Serve(const Flags& flags) {
  const std::terminate_handler usual = std::set_terminate(ExitAfterException);
  // ONNX Runtime reads this as it is loaded, and no other thread reads the environment yet.
  setenv("ORT_DISABLE_TELEMETRY", "1", 1);
  // With this allocator, a compiled model's CUDA graph owns the memory that it uses. PyTorch's
  // usual one could give that memory back while the graph still runs.
  setenv("PYTORCH_CUDA_ALLOC_CONF", "backend:cudaMallocAsync", 1);
  setenv("OMP_NUM_THREADS", std::to_string(flags.threads).c_str(), 0);
  CatchSignals(flags.server.models);
  TuneProcess();
  RaiseDescriptorLimit();
  // Each malloc arena keeps as much memory as its peak of messages took, and by default there are
  // eight arenas per core. With fewer than one per core, threads would wait for each other.
  mallopt(M_ARENA_MAX, HostCores());
  const tbb::global_control threads(tbb::global_control::max_allowed_parallelism, flags.threads);
  StartWorkers(flags.threads);
  std::map<std::string, v1::Program> programs;
  if (const std::string& folder = flags.server.models.repository; !folder.empty()) {
    TD_ASSIGN_OR_RETURN(programs,
                        formats::ReadProgramFolder(folder, {.warn = [](const std::string& message) {
                                                     Log(Severity::kWarning, message);
                                                   }}));
  }
  TD_ASSIGN_OR_RETURN(const auto device, engine::OpenDevice(flags.device, flags.device_options));
  TD_ASSIGN_OR_RETURN(auto server, Server::Start(*device, flags.server, programs));
  std::set_terminate(usual);
  programs.clear();
  AwaitStopSignal(*server, absl::InfiniteFuture());
  server->FailReadiness();
  Log(Severity::kInfo, "stopping");
  AwaitStopSignal(*server, absl::Now() + flags.drain_delay);
  ExitAfter(flags.server.drain_timeout + absl::Milliseconds(400));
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
