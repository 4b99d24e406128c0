#pragma once

#include <string>
#include <string_view>
#include <utility>

#include <absl/base/optimization.h>
#include <absl/status/status.h>
#include <absl/status/statusor.h>
#include <absl/strings/str_cat.h>

// A request runs most of its code once, and often with cold caches. So the paths that report errors
// are marked as unlikely, which makes the compiler move them out of its way.
#define TD_RETURN_IF_ERROR(expression)                                              \
  do {                                                                              \
    if (absl::Status td_status = (expression); ABSL_PREDICT_FALSE(!td_status.ok())) \
      return td_status;                                                             \
  } while (false)

#define TD_JOIN_TOKENS(a, b) a##b
#define TD_JOIN(a, b) TD_JOIN_TOKENS(a, b)

// Declares or assigns `target` from an absl::StatusOr, or returns its error.
// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define TD_ASSIGN_OR_RETURN(target, expression)               \
  auto TD_JOIN(td_result, __LINE__) = (expression);           \
  if (ABSL_PREDICT_FALSE(!TD_JOIN(td_result, __LINE__).ok())) \
    return TD_JOIN(td_result, __LINE__).status();             \
  target = *std::move(TD_JOIN(td_result, __LINE__))
// NOLINTEND(bugprone-macro-parentheses)

namespace tensord {

template <typename... Parts>
[[gnu::cold]] absl::Status Invalid(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

// Puts "context: " before the message of an error.
absl::Status InContext(const std::string& context, const absl::Status& status);
template <typename T>
absl::StatusOr<T> InContext(const std::string& context, absl::StatusOr<T> result) {
  if (!result.ok()) return InContext(context, result.status());
  return result;
}

// At most `bytes` of the text, without splitting a character.
std::string_view Utf8Prefix(std::string_view text, size_t bytes);

// Quotes untrusted text for a message: control characters are escaped and long text is cut.
std::string Quoted(std::string_view text);

}  // namespace tensord
