// Whole files. An error names the path and the system's reason.
#pragma once

#include <string_view>
#include <vector>

#include "tensord/core/status.h"

namespace tensord::formats {

absl::StatusOr<std::string> ReadFile(const std::string& path);

// Without a byte order mark, and with every line ending in "\n".
std::string PlainText(const std::string& file);

// Writes the parts one after another. An existing file is replaced only once all are written.
absl::Status WriteFile(const std::string& path, const std::vector<std::string_view>& parts);

// `extension` is in lower case, with its dot. The path's may be in any case.
bool HasExtension(const std::string& path, const char* extension);

}  // namespace tensord::formats
