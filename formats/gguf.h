// Single tensors in GGUF files, versions 2 and 3.
#pragma once

#include <optional>

#include "tensord/core/tensor.h"

namespace tensord::formats {

// Reads only the header and that tensor. The name may be left out if the file has just one.
absl::StatusOr<HostTensor> ReadGguf(const std::string& path,
                                    const std::optional<std::string>& name);

absl::Status WriteGguf(const std::string& path, const std::string& name, const HostTensor& tensor);

}  // namespace tensord::formats
