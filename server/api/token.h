#pragma once

#include <optional>

#include "tensord/core/status.h"

namespace tensord::server {

class Token {
 public:
  static absl::StatusOr<Token> Read(const std::string& path);

  // Compares in constant time. `header` is the value of "authorization".
  absl::Status Check(std::optional<absl::string_view> header) const;

 private:
  std::string digest_;
};

}  // namespace tensord::server
