#include "tensord/server/flags.h"

#include <CLI/CLI.hpp>
#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>

#include "tensord/core/host.h"
#include "tensord/core/version.h"
#include "tensord/formats/decimal_flags.h"
#include "tensord/formats/nearest_flags.h"

namespace tensord::server {
namespace {

template <typename Size>
void AddSize(CLI::App& app, const char* name, Size& bytes, int64_t least, const char* help) {
  app.add_option(name, bytes, help)
      ->transform(CLI::AsSizeValue(true).description(""))
      ->check(CLI::Range(least, int64_t{1} << 60).description(""))
      ->type_name("SIZE");
}

template <typename Duration>
void AddDuration(CLI::App& app, const char* name, Duration& duration, absl::Duration least,
                 const char* help) {
  const auto set = [&duration, least](const std::string& text) {
    absl::Duration parsed;
    if (!absl::ParseDuration(text, &parsed)) {
      throw CLI::ValidationError(
          absl::StrCat("expected a duration such as 30s or 5m, got ", Quoted(text)));
    }
    if (const absl::Duration most = absl::Hours(24 * 3650); parsed < least || parsed > most) {
      throw CLI::ValidationError(absl::StrCat(
          "expected a duration from ", absl::FormatDuration(least), " to ",
          absl::FormatDuration(most), ", got ", Quoted(text), ", which is out of range"));
    }
    duration = parsed;
  };
  app.add_option(name)->description(help)->type_name("DURATION")->each(set);
}

// Refuses an empty path, which usually comes from an unset shell variable and must not silently
// turn a safeguard off.
void AddPath(CLI::App& app, const char* name, std::string& path, const char* kind,
             const char* help) {
  app.add_option(name, path, help)->type_name(kind)->check([](const std::string& text) {
    return text.empty() ? "expected a path, got nothing" : "";
  });
}

void AddDeviceFlags(CLI::App& app, Flags& flags) {
  app.add_option("--device", flags.device, "auto, cpu, cuda or cuda:N")->capture_default_str();
  AddSize(app, "--memory-limit", flags.device_options.memory_limit, 1,
          "Such as 64MiB. Default: 90% of the GPU's free memory, or half of the host's");
  flags.threads = HostCores();
  app.add_option(
         "--threads", flags.threads,
         "For the CPU back end and its models. Default: one a core, within a container's CPU quota")
      ->check(CLI::Range(1, 1024));
  app.add_flag_callback(
      "--no-graphs", [&] { flags.device_options.graphs = false; },
      "Launch every kernel by itself, never in a CUDA graph");
}

void AddLoadFlags(CLI::App& app, ServerOptions& server) {
  app.add_option("--max-queue", server.max_queue, "Requests that may wait; more are refused")
      ->check(CLI::Range(0, 4096))
      ->capture_default_str();
  app.add_option("--max-batch", server.max_batch,
                 "Images of waiting requests that may share launches. Default: 32, or 1 on the CPU")
      ->check(CLI::Range(1, 1024));
  AddSize(app, "--message-memory-limit", server.message_memory_limit, 16 << 20,
          "Host memory for received messages. Default: a quarter of the host's");
  AddSize(app, "--request-memory-limit", server.request_memory_limit, 16 << 20,
          "Host memory for parsed requests, plans and unread answers. Default: as for messages");
  AddDuration(app, "--stall-timeout", server.stall_timeout, absl::Milliseconds(100),
              "End an upload or an answer that its client leaves standing this long. Default: 30s");
  AddDuration(app, "--spin", server.spin, absl::ZeroDuration(),
              "Poll this long for the next request before sleeping. Default: 1ms with a GPU");
  AddDuration(app, "--max-connection-age", server.max_connection_age, absl::Seconds(1),
              "Have clients reconnect this often, so that they find new replicas");
}

void AddSecurityFlags(CLI::App& app, ServerOptions& server) {
  AddPath(app, "--token-file", server.token_file, "FILE", "Require this bearer token");
  AddPath(app, "--tls-cert", server.tls.certificate, "FILE",
          "Serve TLS with this certificate chain");
  AddPath(app, "--tls-key", server.tls.key, "FILE", "Its private key");
  AddPath(app, "--tls-client-ca", server.tls.client_ca, "FILE",
          "Require a client certificate from one of these authorities");
  app.add_flag("--allow-unauthenticated", server.allow_unauthenticated,
               "Allow listening beyond loopback without a token or client certificates");
  app.add_flag("--allow-shared-memory", server.allow_shared_memory,
               "Let callers on this host share system and CUDA memory with the server");
}

void AddModelFlags(CLI::App& app, ModelOptions& options) {
  app.add_option("--model", options.models,
                 "Serve this ONNX or .pt2 file, or a folder's model.onnx. It may be repeated")
      ->type_name("[NAME=]FILE")
      ->allow_extra_args(false);
  AddPath(app, "--repository", options.repository, "DIR",
          "Serve each model and each program file in this folder");
  AddPath(app, "--onnx-runtime", options.runtime.library, "FILE",
          "ONNX Runtime's library. Default: libonnxruntime.so.1, where the system finds it");
  AddPath(app, "--libtorch", options.libtorch, "DIR",
          "PyTorch's folder torch/lib, for .pt2 models. Default: where the system finds it");
  app.add_option("--model-instances", options.runtime.instances,
                 "On the CPU, how many photos an ONNX model runs at once, each on its share of the "
                 "threads. More serve more photos a second, but each photo takes longer")
      ->check(CLI::Range(1, 1024))
      ->capture_default_str();
  app.add_option("--model-provider", options.runtime.provider,
                 "An execution provider of ONNX Runtime to prefer, such as tensorrt");
  const auto add = [&options](const std::string& text) {
    const size_t equals = text.find('=');
    if (equals == std::string::npos) {
      throw CLI::ValidationError(absl::StrCat("expected KEY=VALUE, got ", Quoted(text)));
    }
    options.runtime.provider_options[text.substr(0, equals)] = text.substr(equals + 1);
  };
  app.add_option("--model-provider-option")
      ->description("An option of that provider, or else of CUDA's. It may be given several times")
      ->type_name("KEY=VALUE")
      ->take_all()
      ->each(add);
}

void AddStateFlags(CLI::App& app, Flags& flags) {
  AddPath(app, "--state-dir", flags.server.state_dir, "DIR",
          "Keep persistent tensors in this folder");
  AddDuration(
      app, "--ttl", flags.server.ttl, absl::Milliseconds(1),
      "Expire tensors this long after they are stored, unless they persist or have their own");
  app.add_option("--max-cameras", flags.server.cameras.count,
                 "Cameras that may have tracks at once")
      ->check(CLI::Range(0, 100'000))
      ->capture_default_str();
  AddDuration(app, "--camera-ttl", flags.server.cameras.idle_time, absl::Milliseconds(1),
              "Forget a camera's tracks this long after its last frame. Default: 10m");
}

void AddOperationFlags(CLI::App& app, Flags& flags) {
  app.add_option("--health-listen", flags.server.health_listen,
                 "With TLS: HOST:PORT for health checks without it");
  app.add_option("--metrics-listen", flags.server.metrics_listen, "HOST:PORT for Prometheus");
  const std::map<std::string, Severity> levels = {{"debug", Severity::kDebug},
                                                  {"info", Severity::kInfo},
                                                  {"warning", Severity::kWarning},
                                                  {"error", Severity::kError}};
  app.add_option_function<std::string>(
         "--log-level",
         [&flags, levels](const std::string& name) { flags.log.least = levels.at(name); },
         "Default: info. debug logs each request")
      ->check(CLI::IsMember(levels));
  app.add_option_function<std::string>(
         "--log-format", [&flags](const std::string& name) { flags.log.json = name == "json"; },
         "Default: text")
      ->check(CLI::IsMember({"text", "json"}));
  AddDuration(app, "--drain-delay", flags.drain_delay, absl::ZeroDuration(),
              "After SIGTERM, fail health checks but take requests for this long. Default: 0s");
  AddDuration(app, "--drain-timeout", flags.server.drain_timeout, absl::ZeroDuration(),
              "Then give the requests in flight this long. Default: 20s");
}

}  // namespace

std::variant<Flags, int> ParseFlags(int argc, char** argv) {
  Flags flags;
  CLI::App app("Serves detectors, their post-processing and tensor ops over gRPC and HTTP.",
               "tensord");
  app.add_option("--listen", flags.server.listen, "HOST:PORT or unix:PATH")->capture_default_str();
  app.add_option("--http-listen", flags.server.http_listen, "HOST:PORT or unix:PATH for HTTP");
  app.add_option("--deepstack-model", flags.server.deepstack_model,
                 "The model for HTTP's /v1/vision/detection. Default: the only one");
  AddModelFlags(app, flags.server.models);
  app.add_option(
         "--jpeg-decoder", flags.server.jpeg_decoder,
         "libjpeg-turbo gives the same pixels as OpenCV. Default: nvjpeg for a GPU with models")
      ->check(CLI::IsMember({"auto", "nvjpeg", "nvjpeg-hybrid", "libjpeg-turbo"}));
  AddDeviceFlags(app, flags);
  AddLoadFlags(app, flags.server);
  AddSecurityFlags(app, flags.server);
  AddStateFlags(app, flags);
  AddOperationFlags(app, flags);
  for (CLI::Option* option : app.get_options()) {
    if (option == app.get_help_ptr()) continue;
    const std::string name = absl::AsciiStrToUpper(option->get_single_name());
    option->envname("TENSORD_" + absl::StrReplaceAll(name, {{"-", "_"}}));
  }
  app.set_version_flag("--version", kVersion);
  app.failure_message([](const CLI::App* failed, const CLI::Error& error) {
    return absl::StrCat(error.what(), formats::NearestFlags(*failed),
                        "\nRun with --help for more information.\n");
  });
  formats::ReadIntegersAsDecimal(app);
  CLI11_PARSE(app, argc, argv);
  flags.server.models.runtime.threads = flags.threads;
  flags.server.models.runtime.graphs = flags.device_options.graphs;
  return flags;
}

}  // namespace tensord::server
