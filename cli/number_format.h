#pragma once

#include "tensord/core/tensor.h"

namespace tensord::cli {

// Returns any element as a double. A packed element is dequantised, except that i4's scale is not
// applied.
double ValueAt(const std::string& bytes, DType dtype, int64_t index);

// Writes the elements of one type as text.
class NumberFormat {
 public:
  // `pattern` is one conversion of printf's, such as %.3f, with or without the %. An empty one
  // gives the shortest text that reads back as the same value.
  static absl::StatusOr<NumberFormat> Make(const std::string& pattern, DType dtype);

  std::string Text(const std::string& bytes, int64_t index) const;

 private:
  NumberFormat(std::string pattern, DType dtype) : pattern_(std::move(pattern)), dtype_(dtype) {}

  std::string pattern_;
  DType dtype_;
};

}  // namespace tensord::cli
