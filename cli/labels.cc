#include "tensord/cli/labels.h"

#include <algorithm>

#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

#include "tensord/formats/file.h"
#include "tensord/proto/convert.h"

namespace tensord::cli {

absl::StatusOr<Labels> Labels::Read(const std::string& path) {
  TD_ASSIGN_OR_RETURN(const std::string file, formats::ReadFile(path));
  const std::string text = absl::StrReplaceAll(formats::PlainText(file), {{"\t", " "}});
  Labels labels;
  for (const absl::string_view line : absl::StrSplit(text, '\n')) {
    const std::string& name = labels.names_.emplace_back(absl::StripAsciiWhitespace(line));
    if (!IsUtf8(name) || std::any_of(name.begin(), name.end(), absl::ascii_iscntrl)) {
      return Invalid(Quoted(path), ", line ", labels.names_.size(),
                     ": expected UTF-8 text without control characters; save the file as UTF-8");
    }
  }
  return labels;
}

}  // namespace tensord::cli
