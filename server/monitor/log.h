// The log, on standard error.
#pragma once

#include <string>
#include <variant>
#include <vector>

namespace tensord::server {

enum class Severity { kDebug, kInfo, kWarning, kError };

struct LogOptions {
  Severity least = Severity::kInfo;
  bool json = false;
};

struct LogField {
  const char* key;
  std::variant<std::string, int64_t> value;
};

// Until this is called, nothing is logged. It also takes over the logs of gRPC and protobuf.
void StartLog(const LogOptions& options);
bool Logs(Severity severity);
// `message` must make sense without `fields`, which appear only in JSON logs, for filtering.
void Log(Severity severity, const std::string& message, const std::vector<LogField>& fields = {});

}  // namespace tensord::server
