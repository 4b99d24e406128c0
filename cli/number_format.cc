#include "tensord/cli/number_format.h"

#include <charconv>
#include <regex>

#include <absl/strings/str_format.h>

#include "tensord/core/packed.h"

namespace tensord::cli {
namespace {

template <typename Number>
std::string Shortest(Number value) {
  char digits[32];
  return {digits, std::to_chars(std::begin(digits), std::end(digits), value).ptr};
}

bool IsForIntegers(const std::string& pattern) {
  return std::string_view("dxX").find(pattern.back()) != std::string_view::npos;
}

bool HoldsIntegers(DType dtype) { return dtype <= DType::kI64; }

}  // namespace

double ValueAt(const std::string& bytes, DType dtype, int64_t index) {
  if (dtype == DType::kBool) return bytes[index] != 0 ? 1 : 0;
  return IsPacked(dtype) ? PackedAt(bytes.data(), dtype, index)
                         : NumberAt(bytes.data(), dtype, index);
}

absl::StatusOr<NumberFormat> NumberFormat::Make(const std::string& pattern, DType dtype) {
  if (pattern.empty()) return NumberFormat("", dtype);
  if (pattern.size() > 16 ||
      !std::regex_match(pattern, std::regex(R"(%?[-+ 0#]*\d{0,2}(\.\d{1,2})?[dxXfeEgG])"))) {
    return Invalid("--format: expected one conversion such as %.3f, %10.2e or %04d, got ",
                   Quoted(pattern));
  }
  if (IsForIntegers(pattern) && !HoldsIntegers(dtype)) {
    return Invalid("--format: expected f, e or g for ", DTypeName(dtype), ", got ",
                   Quoted(pattern));
  }
  return NumberFormat(pattern.starts_with('%') ? pattern : "%" + pattern, dtype);
}

std::string NumberFormat::Text(const std::string& bytes, int64_t index) const {
  const double value = ValueAt(bytes, dtype_, index);
  const int64_t integer = HoldsIntegers(dtype_) ? IntegerAt(bytes.data(), dtype_, index) : 0;
  if (pattern_.empty()) {
    if (dtype_ == DType::kBool) return integer != 0 ? "true" : "false";
    if (HoldsIntegers(dtype_)) return Shortest(integer);
    return dtype_ == DType::kF64 ? Shortest(value) : Shortest(static_cast<float>(value));
  }
  std::string text;
  const bool written = absl::FormatUntyped(
      &text, absl::UntypedFormatSpec(pattern_),
      {IsForIntegers(pattern_) ? absl::FormatArg(integer) : absl::FormatArg(value)});
  return written ? text : "?";
}

}  // namespace tensord::cli
