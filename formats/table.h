// Tables in CSV, TSV or plain text, as people and spreadsheets save them. docs/files.md has the
// rules. An error names the line and the column.
#pragma once

#include "tensord/core/tensor.h"
#include "tensord/formats/read_options.h"
#include "tensord/formats/table_rows.h"

namespace tensord::formats {

class Table {
 public:
  static absl::StatusOr<Table> Parse(const std::string& file, const ReadOptions& options);

  // One for each column, or none.
  const std::vector<std::string>& headings() const { return headings_; }
  size_t row_count() const { return rows_.size(); }
  size_t column_count() const { return end_ - begin_; }
  int64_t LineOf(size_t row) const { return rows_[row].line; }
  const std::string& Cell(size_t row, size_t column) const {
    return rows_[row].cells[begin_ + column];
  }

  // These columns as [rows, columns], or [rows] for one column. It is i64 if every value is written
  // as an integer, and else f64.
  absl::StatusOr<HostTensor> Numbers(const std::vector<size_t>& columns) const;
  absl::StatusOr<HostTensor> AllNumbers() const;

 private:
  // Parse() calls these steps in order, to reduce the rows to the table's data.
  absl::Status TakeHeadings(const ReadOptions& options);
  absl::Status TakeNumberedHeadings(const ReadOptions& options);
  void DropEmptyRows(const ReadOptions& options);
  absl::Status FindColumns();

  absl::Status CheckDecimalMarks(const std::vector<size_t>& columns) const;

  char separator_ = ' ';
  std::vector<TableRow> rows_;
  std::vector<std::string> headings_;
  size_t begin_ = 0;  // The range of columns that hold data.
  size_t end_ = 0;
};

}  // namespace tensord::formats
