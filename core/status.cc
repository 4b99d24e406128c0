#include "tensord/core/status.h"

#include <absl/strings/escaping.h>

namespace tensord {

absl::Status InContext(const std::string& context, const absl::Status& status) {
  if (status.ok()) return status;
  return {status.code(), absl::StrCat(context, ": ", status.message())};
}

std::string_view Utf8Prefix(std::string_view text, size_t bytes) {
  while (bytes > 0 && bytes < text.size() && (text[bytes] & 0xC0) == 0x80) --bytes;
  return text.substr(0, bytes);
}

std::string Quoted(std::string_view text) {
  constexpr size_t kLongest = 300;
  const std::string shown(Utf8Prefix(text, kLongest));
  return absl::StrCat("'", absl::Utf8SafeCEscape(shown), text.size() > kLongest ? "...'" : "'");
}

}  // namespace tensord
