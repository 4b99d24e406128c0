#pragma once

#include "tensord/cli/command.h"

namespace tensord::cli {

// A stored tensor in nested brackets. Of a large one it shows, and downloads, only the edges.
absl::StatusOr<std::string> TensorText(const Remote& remote, const std::string& name);

}  // namespace tensord::cli
