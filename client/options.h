#pragma once

#include <chrono>
#include <optional>
#include <string>

namespace tensord {

// The files are in PEM form.
struct TlsOptions {
  // The authorities that may sign the server's certificate. Default: the system's.
  std::string ca_file;
  // For mutual TLS.
  std::string certificate_file;
  std::string key_file;
  // The name that the server's certificate must have. Default: the address's host.
  std::string server_name;
};

struct ClientOptions {
  // For a server with --token-file.
  std::string token;
  std::optional<TlsOptions> tls;
  // A thread that waits for an answer, or on a stream, polls this long before it sleeps. That
  // spends its core to spare the time that it takes to wake.
  std::chrono::nanoseconds spin{0};
};

}  // namespace tensord
