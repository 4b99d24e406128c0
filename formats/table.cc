#include "tensord/formats/table.h"

#include <algorithm>
#include <cmath>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include "tensord/formats/file.h"
#include "tensord/proto/convert.h"

namespace tensord::formats {
namespace {

using Text = absl::string_view;

struct Line {
  int64_t number = 0;
  Text text;
  std::vector<Text> cells;
};

std::string QuotedCell(Text cell) {
  const std::string text(cell);
  return IsUtf8(text) ? Quoted(text) : "text that is not UTF-8";
}

// What a spreadsheet writes for a formula that failed. It is no comment.
bool StartsWithFailure(Text text) {
  constexpr std::array kFailures = {"#N/A",  "#DIV/0!", "#VALUE!", "#REF!",
                                    "#NUM!", "#NAME?",  "#NULL!"};
  return std::ranges::any_of(kFailures, [&](const char* it) { return absl::StartsWith(text, it); });
}

// Without comments, and without lines that have nothing but separators.
std::vector<Line> LinesOf(Text text) {
  std::vector<Line> lines;
  int64_t number = 0;
  for (Text line : absl::StrSplit(text, '\n')) {
    ++number;
    const size_t hash = line.find('#');
    if (hash != Text::npos && !StartsWithFailure(line.substr(hash))) line = line.substr(0, hash);
    const size_t first = line.find_first_not_of(" \t,;\"");
    if (first == Text::npos || line[first] == '%' || line.substr(first, 2) == "//") continue;
    lines.push_back({number, line});
  }
  return lines;
}

// From a line of data. A space stands for any run of blanks.
char SeparatorOf(Text line) {
  line = absl::StripAsciiWhitespace(line);
  if (absl::StrContains(line, ';')) return ';';
  bool quoted = false;
  bool has_comma = false;
  for (size_t i = 0; i < line.size(); ++i) {
    quoted ^= line[i] == '"';
    if (quoted) continue;
    has_comma |= line[i] == ',';
    if (line[i] == ' ' && absl::ascii_isdigit(line[i - 1]) &&
        line[line.find_first_not_of(' ', i)] != ',') {
      return ' ';
    }
  }
  if (absl::StrContains(line, '\t') && !absl::StrContains(line, ",\t")) return '\t';
  return has_comma ? ',' : ' ';
}

// Empty cells at the end are dropped.
std::vector<Text> CellsOf(Text line, char separator) {
  std::vector<Text> cells;
  bool quoted = false;
  for (size_t start = 0, i = 0; i <= line.size(); ++i) {
    if (i < line.size()) {
      quoted ^= line[i] == '"';
      if (quoted || (line[i] != separator && (separator != ' ' || line[i] != '\t'))) continue;
    }
    Text cell = absl::StripAsciiWhitespace(line.substr(start, i - start));
    start = i + 1;
    if (separator == ' ' && cell.empty()) continue;
    if (cell.size() > 1 && cell.front() == '"' && cell.back() == '"') {
      cell = absl::StripAsciiWhitespace(cell.substr(1, cell.size() - 2));
    }
    cells.push_back(cell);
  }
  while (!cells.empty() && cells.back().empty()) cells.pop_back();
  return cells;
}

// A number, or what is likelier a damaged or missing one than a heading.
bool LooksLikeData(Text cell) {
  const size_t first = cell.find_first_not_of("+-.,([$");
  double number = 0;
  constexpr std::array kMissing = {"NA", "N/A", "null", "none", "-"};
  return (first != Text::npos && absl::ascii_isdigit(cell[first])) ||
         absl::SimpleAtod(cell, &number) || StartsWithFailure(cell) ||
         absl::StartsWith(cell, "\u2212") || std::ranges::any_of(kMissing, [&](Text word) {
           return absl::EqualsIgnoreCase(cell, word);
         });
}

// A header has no numbers. A title may have, after a word, if it is not as wide as the data.
bool IsHeading(const Line& line, size_t width) {
  if (std::ranges::none_of(line.cells, LooksLikeData)) return true;
  return line.cells.size() != width && !line.cells[0].empty() && !LooksLikeData(line.cells[0]);
}

// That of the last line with several numbers, since a file may end in a footer or be cut off.
char SeparatorOf(const std::vector<Line>& lines) {
  const auto found = std::find_if(lines.rbegin(), lines.rend(), [](const Line& line) {
    return std::ranges::count_if(CellsOf(line.text, SeparatorOf(line.text)), LooksLikeData) > 1;
  });
  return SeparatorOf((found == lines.rend() ? lines.back() : *found).text);
}

bool CountsFrom(int64_t start, const std::vector<Text>& cells) {
  return std::ranges::all_of(cells, [&](Text cell) { return cell == absl::StrCat(start++); });
}

// Such as 1,234.
bool MayBeThousands(Text cell) {
  cell = absl::StripPrefix(cell, "-");
  const size_t comma = cell.find(',');
  return comma >= 1 && comma <= 3 && cell[0] != '0' && cell.size() == comma + 4;
}

class TableParser {
 public:
  absl::StatusOr<HostTensor> Parse(Text text) {
    rows_ = LinesOf(text);
    Split();
    if (rows_.empty()) return HostTensor::Make(DType::kF64, {0}, "");
    TD_RETURN_IF_ERROR(DropHeadings());
    if (rows_.empty()) return HostTensor::Make(DType::kF64, {0}, "");
    TD_RETURN_IF_ERROR(FindColumns());
    TD_RETURN_IF_ERROR(CheckDecimalMarks());
    return Numbers();
  }

 private:
  void Split() {
    if (rows_.empty()) return;
    const Text declared = absl::StripSuffix(absl::StripPrefix(rows_[0].text, "\""), "\"");
    if (declared.size() == 5 && absl::StartsWith(declared, "sep=")) {
      separator_ = declared[4];
      rows_.erase(rows_.begin());
    } else {
      separator_ = SeparatorOf(rows_);
    }
    for (Line& line : rows_) line.cells = CellsOf(line.text, separator_);
    std::erase_if(rows_, [](const Line& line) { return line.cells.empty(); });
  }

  absl::Status DropHeadings() {
    const size_t width = rows_.back().cells.size();
    auto data =
        std::ranges::find_if(rows_, [&](const Line& line) { return !IsHeading(line, width); });
    if (data == rows_.end() && rows_.size() > 2) return NotANumber(rows_.back(), 0);
    // pandas numbers columns that have no names.
    if (rows_.end() - data > 1 && data->cells.size() > 1) {
      const auto has_point = [](Text cell) { return absl::StrContains(cell, '.'); };
      if (data->cells[0].empty() && !data[1].cells[0].empty() &&
          CountsFrom(0, {data->cells.begin() + 1, data->cells.end()})) {
        ++data;
      } else if (CountsFrom(0, data->cells) && std::ranges::all_of(data[1].cells, has_point)) {
        return Invalid("line ", data->number, ": it may be column numbers or data; ",
                       "remove it, or write its numbers as the others are");
      }
    }
    if (data != rows_.begin()) header_ = data[-1].cells;
    rows_.erase(rows_.begin(), data);
    return absl::OkStatus();
  }

  absl::Status FindColumns() {
    end_ = rows_[0].cells.size();
    for (const Line& row : rows_) {
      if (row.cells.size() == end_) continue;
      const bool may_be_decimals = separator_ == ',' && end_ + row.cells.size() == 3;
      return Invalid("line ", row.number, ": expected ", end_, " values, as on line ",
                     rows_[0].number, ", got ", row.cells.size(),
                     may_be_decimals ? "; if the commas mark decimals, use points" : "");
    }
    const auto column = [&] {
      std::vector<Text> cells;
      cells.reserve(rows_.size());
      for (const Line& row : rows_) cells.push_back(row.cells[begin_]);
      return cells;
    };
    while (std::ranges::all_of(column(), &Text::empty)) ++begin_;
    // pandas and R write an index under an empty heading.
    if (header_.size() == end_ && header_[begin_].empty()) {
      if (!CountsFrom(0, column()) && !CountsFrom(1, column())) {
        return Invalid("column ", begin_ + 1,
                       ": it has no heading, so it may be an index or data; ",
                       "remove it or name it");
      }
      ++begin_;
    }
    return absl::OkStatus();
  }

  absl::Status CheckDecimalMarks() const {
    std::string point;
    std::string comma;
    bool all_may_be_thousands = separator_ != ';';
    for (const Line& row : rows_) {
      for (size_t i = begin_; i < end_; ++i) {
        const Text cell = row.cells[i];
        if (point.empty() && absl::StrContains(cell, '.')) point = Place(row, i);
        if (!absl::StrContains(cell, ',')) continue;
        if (comma.empty()) comma = Place(row, i);
        all_may_be_thousands &= MayBeThousands(cell);
      }
    }
    if (!comma.empty() && (!point.empty() || all_may_be_thousands)) {
      return Invalid(comma, ": the comma may mark thousands or decimals",
                     point.empty() ? "" : ", since there is a point at " + point,
                     "; save the numbers with one decimal mark and no grouping");
    }
    if (separator_ != ',' || end_ != 2 || !point.empty()) return absl::OkStatus();
    const auto padded = std::ranges::find_if(
        rows_, [](const Line& row) { return row.cells[1].size() > 1 && row.cells[1][0] == '0'; });
    if (padded == rows_.end()) return absl::OkStatus();
    return Invalid("line ", padded->number, ": ", QuotedCell(padded->text),
                   " may be two numbers or one with a decimal comma; use a decimal point");
  }

  absl::StatusOr<HostTensor> Numbers() const {
    std::string reals;
    std::string integers;
    bool all_integers = true;
    for (const Line& row : rows_) {
      for (size_t i = begin_; i < end_; ++i) {
        const std::string cell = absl::StrReplaceAll(row.cells[i], {{",", "."}});
        double real = 0;
        int64_t integer = 0;
        if (!absl::SimpleAtod(cell, &real) ||
            (std::isinf(real) && std::ranges::any_of(cell, absl::ascii_isdigit))) {
          return NotANumber(row, i);
        }
        all_integers = all_integers && cell != "-0" && absl::SimpleAtoi(cell, &integer);
        reals.append(reinterpret_cast<const char*>(&real), sizeof(real));
        if (all_integers) integers.append(reinterpret_cast<const char*>(&integer), sizeof(integer));
      }
    }
    Shape shape = {std::ssize(rows_)};
    if (end_ - begin_ > 1) shape.push_back(static_cast<int64_t>(end_ - begin_));
    return all_integers ? HostTensor::Make(DType::kI64, shape, std::move(integers))
                        : HostTensor::Make(DType::kF64, shape, std::move(reals));
  }

  static std::string Place(const Line& row, size_t column) {
    return absl::StrCat("line ", row.number, ", column ", column + 1);
  }

  static absl::Status NotANumber(const Line& row, size_t column) {
    const Text cell = row.cells[column];
    return Invalid(Place(row, column), ": expected a number, got ",
                   cell.empty() ? "an empty cell" : QuotedCell(cell));
  }

  std::vector<Line> rows_;
  std::vector<Text> header_;
  char separator_ = ' ';
  size_t begin_ = 0;  // Of the columns that hold data.
  size_t end_ = 0;
};

}  // namespace

absl::StatusOr<HostTensor> ParseTable(const std::string& file) {
  if (file.find('\0') != std::string::npos) {
    return Invalid("expected UTF-8 text, got NUL bytes, as in UTF-16; save the file as UTF-8");
  }
  const std::string text = PlainText(file);
  return TableParser().Parse(text);
}

}  // namespace tensord::formats
