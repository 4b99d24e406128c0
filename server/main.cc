#include <csignal>

#include <CLI/CLI.hpp>
#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>
#include <tbb/global_control.h>
#include <tbb/info.h>

#include "tensord/core/heap.h"
#include "tensord/core/version.h"
#include "tensord/server/rpc/server.h"

namespace tensord::server {
namespace {

struct Flags {
  ServerOptions server;
  std::string device = "auto";
  std::optional<int64_t> memory_limit;
  int threads = tbb::info::default_concurrency();
};

absl::Status Serve(const Flags& flags) {
  // Blocked before any thread starts, so that only sigwait receives them.
  sigset_t stop_signals;
  sigemptyset(&stop_signals);
  sigaddset(&stop_signals, SIGINT);
  sigaddset(&stop_signals, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &stop_signals, nullptr);

  KeepFreedHeapMemory();
  const tbb::global_control threads(tbb::global_control::max_allowed_parallelism, flags.threads);
  TD_ASSIGN_OR_RETURN(const auto device, OpenDevice(flags.device, flags.memory_limit));
  TD_ASSIGN_OR_RETURN(const auto server, Server::Start(*device, flags.server));
  spdlog::info("tensord {} on {} ({}), memory limit {}, listening on {}", kVersion,
               device->backend(), device->name(), BytesText(device->budget().limit()),
               server->address());
  int signal = 0;
  sigwait(&stop_signals, &signal);
  spdlog::info("stopping");
  return absl::OkStatus();
}

int Main(int argc, char** argv) {
  Flags flags;
  CLI::App app("Keeps named tensors in device memory and runs detection post-processing on them.",
               "tensord");
  app.set_version_flag("--version", kVersion);
  app.add_option("--listen", flags.server.listen, "HOST:PORT or unix:PATH")->capture_default_str();
  app.add_option("--device", flags.device, "auto, cpu, cuda or cuda:N")->capture_default_str();
  app.add_option("--memory-limit", flags.memory_limit,
                 "Such as 64MiB. Default: 90% of the GPU's free memory, or half of the host's")
      ->transform(CLI::AsSizeValue(true).description(""))
      ->check(CLI::Range(int64_t{1}, int64_t{1} << 60).description(""))
      ->type_name("SIZE");
  app.add_option("--threads", flags.threads, "For the CPU back end. Default: one a core")
      ->check(CLI::Range(1, 1024));
  app.add_flag("--allow-unauthenticated", flags.server.allow_unauthenticated,
               "Allow listening beyond loopback");
  CLI11_PARSE(app, argc, argv);

  spdlog::set_default_logger(spdlog::stderr_color_mt("tensord"));
  const absl::Status status = Serve(flags);
  if (!status.ok()) spdlog::error("{}", status.ToString());
  return status.ok() ? 0 : 1;
}

}  // namespace
}  // namespace tensord::server

int main(int argc, char** argv) { return tensord::server::Main(argc, argv); }
