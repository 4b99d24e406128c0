#pragma once

#include "tensord/cli/command.h"

namespace tensord::cli {

// The flags and variables that say how to reach the server.
class ConnectionFlags {
 public:
  explicit ConnectionFlags(CLI::App& app);

  absl::StatusOr<Remote> Connect() const;

 private:
  std::string address_ = kDefaultAddress;
  std::string timeout_;
  std::string spin_;
  std::string token_file_;
  bool use_tls_ = false;
  TlsOptions tls_;
};

}  // namespace tensord::cli
