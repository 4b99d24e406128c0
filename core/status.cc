#include "tensord/core/status.h"

#include <absl/strings/escaping.h>

namespace tensord {

absl::Status InContext(const std::string& context, const absl::Status& status) {
  if (status.ok()) return status;
  return {status.code(), absl::StrCat(context, ": ", status.message())};
}

std::string Quoted(std::string_view text) {
  constexpr size_t kLongest = 300;
  const std::string shown(text.substr(0, kLongest));
  return absl::StrCat("'", absl::Utf8SafeCEscape(shown), text.size() > kLongest ? "...'" : "'");
}

}  // namespace tensord
