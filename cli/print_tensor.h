// Tensors in nested brackets. A large one is cut down to its edges, unless `all` is set.
#pragma once

#include "tensord/cli/command.h"

namespace tensord::cli {

struct PrintOptions {
  void AddFlags(CLI::App& app);

  std::string format;
  bool all = false;
};

absl::StatusOr<std::string> TensorText(const HostTensor& tensor, const PrintOptions& options);

// It downloads only what it shows.
absl::StatusOr<std::string> StoredTensorText(const Remote& remote, const std::string& name,
                                             const PrintOptions& options);

}  // namespace tensord::cli
