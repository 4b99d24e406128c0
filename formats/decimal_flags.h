#pragma once

#include <CLI/CLI.hpp>

namespace tensord::formats {

// CLI11 reads 010 as octal. This makes every integer flag of `app` and its subcommands decimal.
inline void ReadIntegersAsDecimal(CLI::App& app) {
  const CLI::Validator without_zeros(
      [](std::string& text) {
        const size_t first = text.find_first_not_of("+- ");
        if (first == std::string::npos ||
            text.find_first_not_of("0123456789", first) != std::string::npos)
          return "";
        text.erase(first, std::min(text.find_first_not_of('0', first), text.size() - 1) - first);
        return "";
      },
      "");
  for (CLI::Option* option : app.get_options()) {
    const std::string type = option->get_type_name();
    const std::string base = type.substr(0, type.find(':'));
    if (base == "INT" || base == "UINT") option->transform(without_zeros);
  }
  for (CLI::App* command : app.get_subcommands({})) ReadIntegersAsDecimal(*command);
}

}  // namespace tensord::formats
