// GGUF files, versions 2 and 3.
#pragma once

#include "tensord/formats/archive.h"

namespace tensord::formats {

absl::StatusOr<std::unique_ptr<Archive>> OpenGguf(const std::string& path);

absl::Status WriteGguf(const std::string& path, const std::string& name, const HostTensor& tensor);

}  // namespace tensord::formats
