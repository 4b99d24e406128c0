#include "tensord/formats/tensor_file.h"

#include <absl/strings/ascii.h>

#include "tensord/formats/file.h"
#include "tensord/formats/gguf.h"
#include "tensord/formats/npy.h"

namespace tensord::formats {
namespace {

// Of the colon in PATH.gguf:NAME.
std::optional<size_t> FindColon(const std::string& text) {
  constexpr std::string_view kMark = ".gguf:";
  const size_t found = absl::AsciiStrToLower(text).find(kMark);
  return found == std::string::npos ? std::nullopt : std::optional(found + kMark.size() - 1);
}

}  // namespace

bool NamesTensorFile(const std::string& text) {
  return HasExtension(text, ".npy") || HasExtension(text, ".gguf") || FindColon(text);
}

absl::StatusOr<HostTensor> ReadTensorFile(const std::string& text) {
  if (const auto colon = FindColon(text)) {
    return ReadGguf(text.substr(0, *colon), text.substr(*colon + 1));
  }
  return HasExtension(text, ".gguf") ? ReadGguf(text, std::nullopt) : ReadNpy(text);
}

}  // namespace tensord::formats
