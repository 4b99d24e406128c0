// Splits a table's text into rows of cells. It gives no meaning to the cells.
#pragma once

#include <optional>
#include <vector>

#include "tensord/core/status.h"

namespace tensord::formats {

struct TableRow {
  int64_t line = 0;  // From 1.
  // Trailing empty cells are dropped, so a row of only separators has no cells. A lone "" is a
  // cell.
  std::vector<std::string> cells;
  enum Kind { kCells, kBlank, kComment } kind = kCells;
  bool starts_quoted = false;
};

struct TableRows {
  char separator = ' ';  // A space stands for any run of blanks.
  std::vector<TableRow> rows;
};

absl::StatusOr<TableRows> SplitTable(const std::string& file);

// With a decimal point or a decimal comma. True and False are 1 and 0.
std::optional<double> NumberIn(const std::string& cell);
// Whether the text starts with a spreadsheet's error value, such as #N/A or #SPILL!, which must not
// be taken for a comment.
bool StartsWithFailure(std::string_view text);

}  // namespace tensord::formats
