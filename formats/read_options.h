#pragma once

#include <functional>
#include <optional>
#include <string>

namespace tensord::formats {

struct ReadOptions {
  void Warn(const std::string& message) const {
    if (warn) warn(message);
  }
  // The same options, with the path before each warning.
  ReadOptions For(const std::string& quoted_path) const {
    return {header, [*this, quoted_path](const std::string& message) {
              Warn(quoted_path + ": " + message);
            }};
  }

  // Whether a table's first row names its columns. By default it does if it has no numbers.
  std::optional<bool> header;
  // Called with a warning when a file is ambiguous, or when part of it is skipped.
  std::function<void(const std::string& message)> warn;
};

}  // namespace tensord::formats
