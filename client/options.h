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
  // A thread that waits for an answer, or on a stream, polls for this long before it sleeps.
  // Polling keeps a core busy, but saves the time that a thread takes to wake.
  std::chrono::nanoseconds spin{0};
};

}  // namespace tensord
