#pragma once

#include <CLI/CLI.hpp>

#include "tensord/core/nearest.h"

namespace tensord::formats {

// Returns a "did you mean" hint for the first unknown flag, from the flags of `app` and of its
// chosen subcommands.
inline std::string NearestFlags(const CLI::App& app) {
  std::vector<std::string> known;
  for (const CLI::App* command = &app; command != nullptr;) {
    for (const CLI::Option* option : command->get_options()) {
      for (const std::string& name : option->get_lnames()) known.push_back("--" + name);
    }
    command = command->get_subcommands().empty() ? nullptr : command->get_subcommands().front();
  }
  for (const std::string& word : app.remaining(true)) {
    if (word.starts_with("--")) return DidYouMean(word.substr(0, word.find('=')), known);
  }
  return "";
}

}  // namespace tensord::formats
