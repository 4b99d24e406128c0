#include "tensord/formats/table.h"

#include <algorithm>
#include <numeric>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/strip.h>

#include "tensord/proto/convert.h"

namespace tensord::formats {
namespace {

using Cells = std::vector<std::string>;

std::string Place(const TableRow& row, size_t column) {
  return absl::StrCat("line ", row.line, ", column ", column + 1);
}

absl::Status NotANumber(const TableRow& row, size_t column) {
  const std::string& cell = row.cells[column];
  const std::string shown = IsUtf8(cell) ? Quoted(cell) : "text that is not UTF-8";
  return Invalid(Place(row, column), ": expected a number, got ",
                 cell.empty() ? "an empty cell" : shown);
}

bool HasCells(const TableRow& row) { return !row.cells.empty(); }

// Whether the cell is a number, or is more likely a damaged or missing number than a heading.
bool LooksLikeData(const std::string& cell) {
  const size_t first = cell.find_first_not_of("+-.,([$");
  constexpr std::array kMissing = {"NA", "N/A", "<NA>", "NaT", "null", "none", "-"};
  return (first != std::string::npos && absl::ascii_isdigit(cell[first])) || NumberIn(cell) ||
         StartsWithFailure(cell) || cell.starts_with("\u2212") ||
         std::ranges::any_of(kMissing,
                             [&](const char* word) { return absl::EqualsIgnoreCase(cell, word); });
}

// Whether the row is a header or a title. A header has no numbers. A title may have numbers if it
// starts with a word and its width differs from the data's.
bool IsHeading(const TableRow& row, size_t width) {
  if (row.cells == Cells{""}) return width > 1;
  if (std::ranges::none_of(row.cells, LooksLikeData)) return true;
  return row.cells.size() != width && !row.cells[0].empty() && !LooksLikeData(row.cells[0]);
}

template <typename Range, typename Projection = std::identity>
bool CountsFrom(int64_t start, const Range& range, Projection cell_of = {}) {
  return std::ranges::all_of(
      range, [&](const std::string& cell) { return cell == absl::StrCat(start++); }, cell_of);
}

// Such as 1,234.
bool MayBeThousands(absl::string_view cell) {
  cell = absl::StripPrefix(cell, "-");
  const size_t comma = cell.find(',');
  return comma >= 1 && comma <= 3 && cell[0] != '0' && cell.size() == comma + 4;
}

void WarnOfSkipped(const ReadOptions& options, const std::vector<int64_t>& lines, const char* why) {
  if (lines.empty()) return;
  options.Warn(
      absl::StrCat("skipped line ", lines[0],
                   lines.size() > 1 ? absl::StrCat(" and ", lines.size() - 1, " more") : "", why));
}

}  // namespace

absl::StatusOr<Table> Table::Parse(const std::string& file, const ReadOptions& options) {
  TD_ASSIGN_OR_RETURN(TableRows split, SplitTable(file));
  Table table;
  table.separator_ = split.separator;
  table.rows_ = std::move(split.rows);
  while (!table.rows_.empty() && !HasCells(table.rows_.back())) table.rows_.pop_back();
  table.rows_.erase(table.rows_.begin(), std::ranges::find_if(table.rows_, HasCells));
  if (table.rows_.empty()) return table;
  if (options.header != false) TD_RETURN_IF_ERROR(table.TakeHeadings(options));
  table.DropEmptyRows(options);
  if (table.rows_.empty()) {
    table.end_ = table.headings_.size();
    return table;
  }
  TD_RETURN_IF_ERROR(table.FindColumns());
  return table;
}

absl::Status Table::TakeHeadings(const ReadOptions& options) {
  const size_t width = rows_.back().cells.size();
  const auto data = std::ranges::find_if(
      rows_, [&](const TableRow& row) { return HasCells(row) && !IsHeading(row, width); });
  std::vector<int64_t> titles;
  auto after_header = rows_.begin();
  for (auto row = rows_.begin(); row != data; ++row) {
    if (!HasCells(*row)) continue;
    titles.push_back(row->line);
    after_header = row + 1;
  }
  if (data == rows_.end() && titles.size() > 2) return NotANumber(rows_.back(), 0);
  if (!titles.empty()) {
    headings_ = after_header[-1].cells;
    // R leaves out the heading of its row names.
    const bool has_row_names = data != rows_.end() && data->starts_quoted &&
                               data->cells[0] == "1" && headings_.size() + 1 == width;
    if (has_row_names) headings_.emplace(headings_.begin());
    if (data == rows_.end() || headings_.size() == width) {
      titles.pop_back();
    } else {
      headings_.clear();
    }
  }
  WarnOfSkipped(options, titles, ", as text above the table");
  rows_.erase(rows_.begin(), headings_.empty() ? data : after_header);
  return headings_.empty() && !rows_.empty() ? TakeNumberedHeadings(options) : absl::OkStatus();
}

// pandas numbers the columns that have no names.
absl::Status Table::TakeNumberedHeadings(const ReadOptions& options) {
  const TableRow& first = rows_[0];
  const auto next = std::find_if(rows_.begin() + 1, rows_.end(), HasCells);
  const bool beside_index = next != rows_.end() && first.cells.size() > 1 &&
                            first.cells[0].empty() && !next->cells[0].empty() &&
                            CountsFrom(0, std::span(first.cells).subspan(1));
  if (options.header == true || beside_index) {
    headings_ = first.cells;
    rows_.erase(rows_.begin());
    return absl::OkStatus();
  }
  if (next == rows_.end() || !CountsFrom(0, first.cells)) return absl::OkStatus();
  const auto has_point = [](const std::string& cell) { return absl::StrContains(cell, '.'); };
  const bool unlike_the_rest = std::ranges::all_of(next->cells, has_point);
  const std::string doubt = absl::StrCat("line ", first.line, ": it may be column numbers or data");
  if (first.cells.size() > 1 && unlike_the_rest)
    return Invalid(doubt, "; give --header or --no-header");
  // A column of integers, such as classes, often starts with 0.
  if (first.cells.size() > 1 || unlike_the_rest)
    options.Warn(doubt + ", and was read as data; give --header or --no-header");
  return absl::OkStatus();
}

// Drops the rows without values. It warns if such a row could stand for missing values, which it
// cannot if it has too few cells.
void Table::DropEmptyRows(const ReadOptions& options) {
  const bool one_column = !rows_.empty() && rows_.back().cells.size() == 1;
  std::vector<int64_t> doubtful;
  std::erase_if(rows_, [&](const TableRow& row) {
    if (HasCells(row) && (one_column || row.cells != Cells{""})) return false;
    if (one_column || row.kind == TableRow::kCells) doubtful.push_back(row.line);
    return true;
  });
  WarnOfSkipped(options, doubtful,
                ", among the data and without values, so the rows after it have moved up");
}

absl::Status Table::FindColumns() {
  end_ = rows_[0].cells.size();
  for (const TableRow& row : rows_) {
    if (row.cells.size() == end_) continue;
    const bool may_be_decimals = separator_ == ',' && end_ + row.cells.size() == 3;
    return Invalid("line ", row.line, ": expected ", end_, " values, as on line ", rows_[0].line,
                   ", got ", row.cells.size(),
                   may_be_decimals ? "; if the commas mark decimals, use points" : "");
  }
  const auto first_cell = [this](const TableRow& row) -> const std::string& {
    return row.cells[begin_];
  };
  while (begin_ + 1 < end_ && std::ranges::all_of(rows_, &std::string::empty, first_cell)) ++begin_;
  if (headings_.size() != end_) headings_.clear();
  if (headings_.empty()) return absl::OkStatus();
  // pandas and R write an index under an empty heading.
  if (headings_[begin_].empty() && begin_ + 1 < end_) {
    if (!CountsFrom(0, rows_, first_cell) && !CountsFrom(1, rows_, first_cell)) {
      return Invalid("column ", begin_ + 1,
                     ": it has no heading, so it may be an index or data; remove it or name it");
    }
    ++begin_;
  }
  headings_.erase(headings_.begin(), headings_.begin() + static_cast<int64_t>(begin_));
  return absl::OkStatus();
}

absl::Status Table::CheckDecimalMarks(const std::vector<size_t>& columns) const {
  std::string point;
  std::string comma;
  bool all_may_be_thousands = separator_ != ';';
  for (const TableRow& row : rows_) {
    for (const size_t column : columns) {
      const std::string& cell = row.cells[begin_ + column];
      if (point.empty() && absl::StrContains(cell, '.')) point = Place(row, begin_ + column);
      if (!absl::StrContains(cell, ',')) continue;
      if (comma.empty()) comma = Place(row, begin_ + column);
      all_may_be_thousands &= MayBeThousands(cell);
    }
  }
  if (!comma.empty() && (!point.empty() || all_may_be_thousands)) {
    return Invalid(comma, ": the comma may mark thousands or decimals",
                   point.empty() ? "" : ", since there is a point at " + point,
                   "; save the numbers with one decimal mark and no grouping");
  }
  if (separator_ != ',' || end_ != 2 || !point.empty() || !headings_.empty())
    return absl::OkStatus();
  const auto padded = std::ranges::find_if(
      rows_, [](const TableRow& row) { return row.cells[1].size() > 1 && row.cells[1][0] == '0'; });
  if (padded == rows_.end()) return absl::OkStatus();
  const std::string both = padded->cells[0] + "," + padded->cells[1];
  return Invalid("line ", padded->line, ": ", IsUtf8(both) ? Quoted(both) : "it",
                 " may be two numbers or one with a decimal comma; use a decimal point");
}

absl::StatusOr<HostTensor> Table::Numbers(const std::vector<size_t>& columns) const {
  TD_RETURN_IF_ERROR(CheckDecimalMarks(columns));
  std::string reals;
  std::string integers;
  bool all_integers = !rows_.empty();
  for (const TableRow& row : rows_) {
    for (const size_t column : columns) {
      const std::string& cell = row.cells[begin_ + column];
      const std::optional<double> real = NumberIn(cell);
      if (!real) return NotANumber(row, begin_ + column);
      int64_t integer = 0;
      all_integers = all_integers && cell != "-0" && absl::SimpleAtoi(cell, &integer);
      reals.append(reinterpret_cast<const char*>(&*real), sizeof(*real));
      if (all_integers) integers.append(reinterpret_cast<const char*>(&integer), sizeof(integer));
    }
  }
  Shape shape = {std::ssize(rows_)};
  if (columns.size() > 1) shape.push_back(std::ssize(columns));
  return all_integers ? HostTensor::Make(DType::kI64, shape, std::move(integers))
                      : HostTensor::Make(DType::kF64, shape, std::move(reals));
}

absl::StatusOr<HostTensor> Table::AllNumbers() const {
  std::vector<size_t> columns(rows_.empty() ? 0 : column_count());
  std::iota(columns.begin(), columns.end(), 0);
  return Numbers(columns);
}

}  // namespace tensord::formats
