#include "tensord/engine/exec/names.h"

#include <algorithm>

#include <absl/strings/ascii.h>

namespace tensord::engine {

absl::Status CheckName(const std::string& name) {
  constexpr size_t kLongest = 255;
  if (name.empty() || name.size() > kLongest) {
    return Invalid("name: expected 1 to ", kLongest, " bytes, got ", name.size());
  }
  if (std::any_of(name.begin(), name.end(), absl::ascii_iscntrl)) {
    return Invalid("name: expected no control characters, got ", Quoted(name));
  }
  return absl::OkStatus();
}

}  // namespace tensord::engine
