#pragma once

#include "tensord/formats/json.h"

namespace tensord::formats {

// Three levels deep at most. Every scalar stays text, so that a class named "no" or "007" keeps its
// name.
absl::StatusOr<Json> ParseYaml(const std::string& text);

// Likewise for what Python's repr() writes of dicts, lists, tuples, strings and numbers.
absl::StatusOr<Json> ParsePythonLiteral(const std::string& text);

}  // namespace tensord::formats
