#include "tensord/server/http/form.h"

#include <cstring>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_split.h>

#include "tensord/server/api/limits.h"

namespace tensord::server {
namespace {

constexpr size_t kMostFields = kMaxJobs + 128;
constexpr size_t kLongestFieldHeaders = 4096;
constexpr std::string_view kLineEnd = "\r\n";

// Of a header such as `form-data; name="image"`. Some clients leave the quotes out.
std::optional<std::string> HeaderParameter(absl::string_view header, absl::string_view wanted) {
  for (size_t at = header.find(';'); at < header.size(); at = header.find(';', at)) {
    const size_t equals = header.find('=', ++at);
    if (equals == absl::string_view::npos) break;
    const absl::string_view name = absl::StripAsciiWhitespace(header.substr(at, equals - at));
    const bool is_quoted = absl::StartsWith(header.substr(equals), "=\"");
    std::string value;
    for (at = equals + (is_quoted ? 2 : 1);
         at < header.size() && header[at] != (is_quoted ? '"' : ';'); ++at) {
      if (is_quoted && absl::StartsWith(header.substr(at), "\\\"")) ++at;
      value += header[at];
    }
    if (absl::EqualsIgnoreCase(name, wanted))
      return is_quoted ? value : std::string(absl::StripAsciiWhitespace(value));
  }
  return std::nullopt;
}

// It takes linear time whatever the bytes are, unlike string_view's search.
size_t FindBytes(std::string_view text, std::string_view bytes) {
  const void* found = memmem(text.data(), text.size(), bytes.data(), bytes.size());
  return found != nullptr ? static_cast<const char*>(found) - text.data() : std::string_view::npos;
}

// `part` starts at the end of its boundary's line.
absl::StatusOr<FormField> ReadField(std::string_view part) {
  const size_t end = part.substr(0, kLongestFieldHeaders).find("\r\n\r\n");
  if (end == std::string_view::npos)
    return Invalid("expected an empty line after each field's headers");
  const std::string headers(part.substr(0, end));
  for (const absl::string_view line : absl::StrSplit(headers, "\r\n")) {
    if (!absl::StartsWithIgnoreCase(line, "content-disposition:")) continue;
    const std::optional<std::string> name = HeaderParameter(line, "name");
    if (name)
      return FormField{*name, HeaderParameter(line, "filename").value_or(""), part.substr(end + 4)};
  }
  return Invalid("expected each field to have a name");
}

}  // namespace

bool HoldsForm(const HttpRequest& request) {
  return absl::StartsWithIgnoreCase(request.Header("content-type").value_or(""),
                                    "multipart/form-data");
}

absl::StatusOr<std::vector<FormField>> ReadForm(const HttpRequest& request) {
  const std::string boundary =
      HeaderParameter(request.Header("content-type").value_or(""), "boundary").value_or("");
  if (boundary.empty())
    return Invalid("expected a form with a boundary in its Content-Type, got none");
  const std::string separator = absl::StrCat("\r\n--", boundary);
  absl::Status cut_short =
      Invalid("expected a form that ends with its boundary, got one that is cut short");
  std::string_view rest = request.body;
  // The first boundary needs no line before it.
  const std::string_view first = std::string_view(separator).substr(kLineEnd.size());
  const size_t start = FindBytes(rest, first);
  if (start == std::string_view::npos) return cut_short;
  rest.remove_prefix(start + first.size());
  std::vector<FormField> fields;
  while (!rest.starts_with("--")) {
    if (fields.size() == kMostFields)
      return Invalid("expected a form of at most ", kMostFields, " fields");
    const size_t end = FindBytes(rest, separator);
    if (end == std::string_view::npos) return cut_short;
    TD_ASSIGN_OR_RETURN(fields.emplace_back(),
                        InContext("the form", ReadField(rest.substr(0, end))));
    rest.remove_prefix(end + separator.size());
  }
  return fields;
}

}  // namespace tensord::server
