#pragma once

#include "tensord/cli/command.h"

namespace tensord::cli {

// Splits NAME=VALUE at its first equals sign. `expected` is the form that an error asks for.
absl::StatusOr<std::pair<std::string, std::string>> SplitAssignment(const char* expected,
                                                                    const std::string& text);

// The arguments PROGRAM [NAME=OPERAND...] [--set OPTION=VALUE...].
class ProgramFlags {
 public:
  explicit ProgramFlags(CLI::App& app);

  // Reads the files among them.
  absl::StatusOr<v1::RunRequest> Request(const Remote& remote) const;

 private:
  std::string program_;
  std::vector<std::string> inputs_;
  std::vector<std::string> options_;
};

}  // namespace tensord::cli
