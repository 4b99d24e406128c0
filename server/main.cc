#include <semaphore.h>

#include <csignal>

#include <CLI/CLI.hpp>
#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>
#include <tbb/global_control.h>
#include <tbb/info.h>

#include "tensord/core/process.h"
#include "tensord/core/version.h"
#include "tensord/formats/program_file.h"
#include "tensord/server/rpc/server.h"

namespace tensord::server {
namespace {

struct Flags {
  ServerOptions server;
  std::string device = "auto";
  DeviceOptions device_options;
  std::optional<std::string> repository;
  int threads = tbb::info::default_concurrency();
};

sem_t stop_requested;

// A handler, rather than sigwait: OpenBLAS starts threads before main can block a signal in them.
void CatchStopSignals() {
  sem_init(&stop_requested, 0, 0);
  for (const int signal : {SIGINT, SIGTERM}) {
    std::signal(signal, [](int /*signal*/) { sem_post(&stop_requested); });
  }
}

absl::StatusOr<std::unique_ptr<Server>> StartServer(Device& device, const Flags& flags) {
  if (!flags.repository) return Server::Start(device, flags.server);
  TD_ASSIGN_OR_RETURN(const auto programs, formats::ReadProgramFolder(*flags.repository));
  return Server::Start(device, flags.server, programs);
}

absl::Status Serve(const Flags& flags) {
  CatchStopSignals();
  TuneProcess();
  const tbb::global_control threads(tbb::global_control::max_allowed_parallelism, flags.threads);
  TD_ASSIGN_OR_RETURN(const auto device, OpenDevice(flags.device, flags.device_options));
  TD_ASSIGN_OR_RETURN(const auto server, StartServer(*device, flags));
  spdlog::info("tensord {} on {} ({}), memory limit {}, listening on {}", kVersion,
               device->backend(), device->name(), BytesText(device->budget().limit()),
               server->address());
  while (sem_wait(&stop_requested) != 0) {
  }
  spdlog::info("stopping");
  return absl::OkStatus();
}

int Main(int argc, char** argv) {
  Flags flags;
  CLI::App app("Runs tensor ops and detection post-processing on tensors in device memory.",
               "tensord");
  app.set_version_flag("--version", kVersion);
  app.add_option("--listen", flags.server.listen, "HOST:PORT or unix:PATH")->capture_default_str();
  app.add_option("--device", flags.device, "auto, cpu, cuda or cuda:N")->capture_default_str();
  app.add_option("--memory-limit", flags.device_options.memory_limit,
                 "Such as 64MiB. Default: 90% of the GPU's free memory, or half of the host's")
      ->transform(CLI::AsSizeValue(true).description(""))
      ->check(CLI::Range(int64_t{1}, int64_t{1} << 60).description(""))
      ->type_name("SIZE");
  app.add_option("--threads", flags.threads, "For the CPU back end. Default: one a core")
      ->check(CLI::Range(1, 1024));
  app.add_option("--repository", flags.repository, "Register each program file in this folder")
      ->type_name("DIR");
  app.add_flag_callback(
      "--no-graphs", [&] { flags.device_options.graphs = false; },
      "Never replay programs as CUDA graphs");
  app.add_flag("--allow-unauthenticated", flags.server.allow_unauthenticated,
               "Allow listening beyond loopback");
  app.add_flag("--allow-shared-memory", flags.server.allow_shared_memory,
               "Let callers on this host share system and CUDA memory with the server");
  app.add_option("--max-queue", flags.server.max_queue, "Requests that may wait; more are refused")
      ->check(CLI::Range(0, 4096))
      ->capture_default_str();
  app.add_option("--max-batch", flags.server.max_batch,
                 "Images of waiting requests that may share launches. Default: 32, or 1 on the CPU")
      ->check(CLI::Range(1, 1024));
  CLI11_PARSE(app, argc, argv);

  spdlog::set_default_logger(spdlog::stderr_color_mt("tensord"));
  const absl::Status status = Serve(flags);
  if (!status.ok()) spdlog::error("{}", status.ToString());
  return status.ok() ? 0 : 1;
}

}  // namespace
}  // namespace tensord::server

int main(int argc, char** argv) { return tensord::server::Main(argc, argv); }
