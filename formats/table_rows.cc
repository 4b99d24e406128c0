#include "tensord/formats/table_rows.h"

#include <csv.h>

#include <algorithm>
#include <cmath>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include "tensord/formats/file.h"

namespace tensord::formats {
namespace {

class CellSplitter {
 public:
  explicit CellSplitter(char separator) : separator_(separator) {
    csv_init(&parser_, CSV_EMPTY_IS_NULL);
    csv_set_delim(&parser_, separator);
  }
  CellSplitter(const CellSplitter&) = delete;
  CellSplitter& operator=(const CellSplitter&) = delete;
  ~CellSplitter() { csv_free(&parser_); }

  std::vector<std::string> Split(std::string line) {
    if (separator_ == ' ') std::ranges::replace(line, '\t', ' ');
    if (csv_parse(&parser_, line.data(), line.size(), Add, nullptr, this) != line.size())
      throw std::bad_alloc();
    csv_fini(&parser_, Add, nullptr, this);
    const bool is_quoted_nothing = cells_.size() == 1 && absl::StrContains(line, '"');
    while (!cells_.empty() && cells_.back().empty() && !is_quoted_nothing) cells_.pop_back();
    return std::exchange(cells_, {});
  }

 private:
  static void Add(void* text, size_t length, void* splitter) {
    auto& self = *static_cast<CellSplitter*>(splitter);
    if (text == nullptr && self.separator_ == ' ') return;
    self.cells_.emplace_back(absl::StripAsciiWhitespace({static_cast<const char*>(text), length}));
  }

  const char separator_;
  csv_parser parser_ = {};
  std::vector<std::string> cells_;
};

absl::string_view WithoutComment(absl::string_view line) {
  const absl::string_view stripped = absl::StripLeadingAsciiWhitespace(line);
  if (absl::StartsWith(stripped, "%") || absl::StartsWith(stripped, "//") ||
      absl::StartsWith(stripped, "\"# "))
    return {};
  bool quoted = false;
  for (size_t i = 0; i < line.size(); ++i) {
    quoted ^= line[i] == '"';
    if (line[i] == '#' && !quoted && !StartsWithFailure({line.data() + i, line.size() - i}))
      return line.substr(0, i);
  }
  return line;
}

// Picks the separator that yields the most numbers in the last lines. The first lines of a file may
// be titles.
char SeparatorOf(const std::vector<absl::string_view>& lines) {
  constexpr size_t kLinesRead = 32;
  std::vector<std::string> last;
  for (auto line = lines.rbegin(); line != lines.rend() && last.size() < kLinesRead; ++line) {
    const absl::string_view text = WithoutComment(*line);
    if (std::ranges::any_of(text, absl::ascii_isalnum)) last.emplace_back(text);
  }
  char best = ' ';
  int64_t most = -1;
  for (const char separator : {';', '\t', ' ', ','}) {
    const auto has_it = [&](const std::string& line) { return absl::StrContains(line, separator); };
    if (std::ranges::none_of(last, has_it)) continue;
    CellSplitter splitter(separator);
    int64_t numbers = 0;
    for (const std::string& line : last) {
      numbers += std::ranges::count_if(
          splitter.Split(line), [](const std::string& cell) { return NumberIn(cell).has_value(); });
    }
    if (numbers > most) std::tie(best, most) = std::pair(separator, numbers);
  }
  return best;
}

}  // namespace

absl::StatusOr<TableRows> SplitTable(const std::string& file) {
  if (absl::StrContains(file, '\0'))
    return Invalid("expected UTF-8 text, got NUL bytes, as in UTF-16; save the file as UTF-8");
  const std::string text = PlainText(file);
  const std::vector<absl::string_view> lines = absl::StrSplit(text, '\n');
  // Excel's way to name the separator.
  const absl::string_view first = absl::StripSuffix(absl::StripPrefix(lines[0], "\""), "\"");
  const bool declared = first.size() == 5 && absl::StartsWith(first, "sep=");
  TableRows table = {declared ? first[4] : SeparatorOf(lines)};
  CellSplitter splitter(table.separator);
  for (size_t i = declared ? 1 : 0; i < lines.size(); ++i) {
    const absl::string_view content = WithoutComment(lines[i]);
    const absl::string_view stripped = absl::StripAsciiWhitespace(content);
    TableRow row = {static_cast<int64_t>(i) + 1, splitter.Split(std::string(content))};
    row.starts_quoted = absl::StartsWith(stripped, "\"");
    if (row.cells.empty() && content.size() < lines[i].size()) {
      row.kind = TableRow::kComment;
    } else if (stripped.empty() &&
               (table.separator == ' ' || !absl::StrContains(content, table.separator))) {
      row.kind = TableRow::kBlank;
    }
    table.rows.push_back(std::move(row));
  }
  return table;
}

std::optional<double> NumberIn(const std::string& cell) {
  if (absl::EqualsIgnoreCase(cell, "true")) return 1;
  if (absl::EqualsIgnoreCase(cell, "false")) return 0;
  std::string text = cell;
  std::ranges::replace(text, ',', '.');
  double number = 0;
  if (cell.ends_with(',') || !absl::SimpleAtod(text, &number)) return std::nullopt;
  // Refuse a number that overflows. An infinity must be written as a word, such as "inf".
  return std::isinf(number) && std::ranges::any_of(text, absl::ascii_isdigit)
             ? std::nullopt
             : std::optional(number);
}

bool StartsWithFailure(std::string_view text) {
  const std::string_view word = text.substr(0, text.find_first_of(" \t,;\""));
  constexpr std::array<std::string_view, 6> kPlain = {"#N/A", "#N/B", "#N/D",
                                                      "#N/V", "#NV",  "#GETTING_DATA"};
  return word.starts_with('#') && std::ranges::none_of(word, absl::ascii_islower) &&
         ((word.size() > 2 && (word.ends_with('!') || word.ends_with('?'))) ||
          std::ranges::count(kPlain, word) > 0);
}

}  // namespace tensord::formats
