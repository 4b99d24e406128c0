#include "tensord/server/monitor/log.h"

#include <grpc/support/log.h>

#include <absl/strings/escaping.h>
#include <absl/time/clock.h>
#include <google/protobuf/stubs/logging.h>
#include <nlohmann/json.hpp>
#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_color_sinks.h>

namespace tensord::server {
namespace {

struct OpenLog {
  LogOptions options;
  spdlog::logger logger;
};

// Never destroyed, since gRPC's threads may log while the process exits.
OpenLog* open_log = nullptr;

// gRPC's traces, at its lower levels, would show each call's token.
void LogForGrpc(gpr_log_func_args* entry) {
  if (entry->severity != GPR_LOG_SEVERITY_ERROR) return;
  Log(Severity::kWarning, "gRPC: " + absl::Utf8SafeCEscape(entry->message));
}

// Protobuf reports every request with a string that is not UTF-8, so most of its messages are
// logged only at the debug level.
void LogForProtobuf(google::protobuf::LogLevel level, const char* /*file*/, int /*line*/,
                    const std::string& message) {
  Log(level == google::protobuf::LOGLEVEL_FATAL ? Severity::kError : Severity::kDebug,
      "protobuf: " + absl::CEscape(message));
}

}  // namespace

void StartLog(const LogOptions& options) {
  open_log =
      new OpenLog{options, {"tensord", std::make_shared<spdlog::sinks::stderr_color_sink_mt>()}};
  open_log->logger.set_level(spdlog::level::debug);
  if (options.json) open_log->logger.set_pattern("%v");
  gpr_set_log_function(LogForGrpc);
  google::protobuf::SetLogHandler(LogForProtobuf);
}

bool Logs(Severity severity) { return open_log != nullptr && severity >= open_log->options.least; }

void Log(Severity severity, const std::string& message, const std::vector<LogField>& fields) {
  if (!Logs(severity)) return;
  const auto level =
      static_cast<spdlog::level::level_enum>(spdlog::level::debug + static_cast<int>(severity));
  if (!open_log->options.json) return open_log->logger.log(level, "{}", message);
  nlohmann::ordered_json line = {
      {"time", absl::FormatTime("%Y-%m-%dT%H:%M:%E3SZ", absl::Now(), absl::UTCTimeZone())},
      {"level", spdlog::level::to_string_view(level).data()},
      {"message", message}};
  for (const LogField& field : fields) {
    std::visit([&](const auto& value) { line[field.key] = value; }, field.value);
  }
  open_log->logger.log(level, "{}",
                       line.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
}

}  // namespace tensord::server
