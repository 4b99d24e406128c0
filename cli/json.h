#pragma once

#include <nlohmann/json.hpp>

namespace tensord::cli {

// Keeps keys in order, and prints the shortest decimal that gives back the same f32.
using Json = nlohmann::basic_json<nlohmann::ordered_map, std::vector, std::string, bool, int64_t,
                                  uint64_t, float>;

}  // namespace tensord::cli
