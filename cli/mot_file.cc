#include "tensord/cli/mot_file.h"

#include <charconv>

#include "tensord/cli/box_columns.h"
#include "tensord/core/element.h"
#include "tensord/proto/detections.h"

namespace tensord::cli {
namespace {

// The frame, the box, the score and perhaps the class.
absl::StatusOr<std::vector<size_t>> MotColumns(const formats::Table& table, bool with_classes) {
  const absl::StatusOr<BoxColumns> named = BoxColumns::Find(table.headings(), v1::BOX_FORMAT_XYWH);
  TD_RETURN_IF_ERROR(named.status());
  if (!named->box.empty()) {
    if (!named->image || !named->score || (with_classes && !named->class_id)) {
      return Invalid("expected a column named ",
                     !named->image ? "frame" : (!named->score ? "score" : "class"), ", got none");
    }
    std::vector<size_t> columns = {*named->image};
    columns.insert(columns.end(), named->box.begin(), named->box.end());
    columns.push_back(*named->score);
    if (with_classes) columns.push_back(*named->class_id);
    return columns;
  }
  std::vector<size_t> columns = {0, 2, 3, 4, 5, 6};
  if (with_classes) columns.push_back(7);
  if (table.column_count() > columns.back()) return columns;
  return Invalid("expected the columns frame, id, x, y, w, h, score", with_classes ? ", class" : "",
                 ", got only ", table.column_count());
}

absl::StatusOr<std::map<int64_t, MotFrame>> FramesIn(const formats::Table& table,
                                                     bool with_classes) {
  std::map<int64_t, MotFrame> frames;
  if (table.row_count() == 0) return frames;
  TD_ASSIGN_OR_RETURN(const std::vector<size_t> columns, MotColumns(table, with_classes));
  TD_ASSIGN_OR_RETURN(const HostTensor numbers, table.Numbers(columns));
  for (int64_t row = 0; row < numbers.spec.dim(0); ++row) {
    const auto at = [&](int column) {
      return NumberAt(numbers.bytes.data(), numbers.spec.dtype(),
                      row * numbers.spec.dim(1) + column);
    };
    const auto wrong = [&](const char* expected, int column) {
      return Invalid("line ", table.LineOf(row), ": expected ", expected, ", got ",
                     Quoted(table.Cell(row, columns[column])));
    };
    if (!(at(0) >= 0 && at(0) < 0x1p53 && at(0) == std::floor(at(0)))) {
      return wrong("a frame number from 0 up", 0);
    }
    MotFrame& frame = frames[static_cast<int64_t>(at(0))];
    for (int column = 1; column <= 4; ++column) {
      if (column > 2 && at(column) < 0) return wrong("a width and a height of 0 or more", column);
      frame.boxes.push_back(static_cast<float>(at(column)));
    }
    frame.scores.push_back(static_cast<float>(at(5)));
    if (with_classes && !(std::abs(at(6)) < 0x1p31 && at(6) == std::floor(at(6)))) {
      return wrong("a whole number as the class", 6);
    }
    frame.classes.push_back(with_classes ? static_cast<int32_t>(at(6)) : -1);
  }
  return frames;
}

}  // namespace

absl::StatusOr<std::map<int64_t, MotFrame>> ReadMotFile(const std::string& path, bool with_classes,
                                                        const formats::ReadOptions& options) {
  TD_ASSIGN_OR_RETURN(const formats::Table table, formats::ReadTable(path, options));
  return InContext(Quoted(path), FramesIn(table, with_classes));
}

std::string MotRow(int64_t frame, int64_t id, std::span<const float> box, float score,
                   int32_t class_id) {
  std::string row = absl::StrCat(frame, ",", id, ",");
  for (const float value : {box[0], box[1], box[2], box[3], score}) {
    std::array<char, 64> text{};
    row.append(text.data(),
               std::to_chars(text.data(), text.end(), value, std::chars_format::fixed).ptr);
    row += ',';
  }
  return absl::StrCat(row, class_id, ",-1,-1\n");
}

std::string MotRows(int64_t frame, const v1::Detections& detections) {
  std::vector<Detection> all = Unpack(detections);
  std::ranges::stable_sort(all, {}, &Detection::track);
  std::string rows;
  for (const Detection& one : all) {
    if (detections.has_frame() && !one.track) continue;
    const auto [x1, y1, x2, y2] = one.track ? one.track_box : one.box;
    rows += MotRow(frame, one.track.value_or(-1), std::array{x1, y1, x2 - x1, y2 - y1}, one.score,
                   one.class_id);
  }
  return rows;
}

}  // namespace tensord::cli
