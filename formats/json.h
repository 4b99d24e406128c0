#pragma once

#include <nlohmann/json.hpp>

#include "tensord/core/status.h"

namespace tensord::formats {

// Keeps keys in order, and prints the shortest decimal that gives back the same f32.
using Json = nlohmann::basic_json<nlohmann::ordered_map, std::vector, std::string, bool, int64_t,
                                  uint64_t, float>;

// Bytes that are not UTF-8, as a path may have, become replacement characters.
inline std::string JsonText(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}
inline std::string JsonLine(const Json& json) { return JsonText(json) + "\n"; }

template <typename Tree = Json>
absl::StatusOr<Tree> ParseJson(std::string_view text) {
  try {
    return Tree::parse(text);
  } catch (const Json::exception& error) {
    const std::string_view what = error.what();
    const std::string_view cause = what.substr(what.find(']') + 2);
    return Invalid("expected JSON in UTF-8, got a ",
                   std::string(cause.substr(0, cause.find("; last read"))));
  }
}

}  // namespace tensord::formats
