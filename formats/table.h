// Tables of numbers in CSV, TSV or plain text, as people and spreadsheets save them.
#pragma once

#include "tensord/core/tensor.h"

namespace tensord::formats {

// [rows, columns], or [rows] for one column. It is i64 if every value is written as an integer,
// and else f64. docs/files.md has the rules. An error names the line and the column.
absl::StatusOr<HostTensor> ParseTable(const std::string& file);

}  // namespace tensord::formats
