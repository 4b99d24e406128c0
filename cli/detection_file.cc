#include "tensord/cli/detection_file.h"

#include <map>

#include <absl/strings/numbers.h>

#include "tensord/cli/box_columns.h"
#include "tensord/core/nearest.h"
#include "tensord/formats/file.h"
#include "tensord/proto/convert.h"

namespace tensord::cli {
namespace {

// Collects rows by image. It renumbers the classes, since NMS only compares them for equality.
class FileBuilder {
 public:
  void Add(const formats::Json& image_id, int32_t row, std::span<const float> box, float score,
           const formats::Json& class_id) {
    DetectionFile::Image& image = ImageOf(image_id);
    image.rows.push_back(row);
    image.boxes.insert(image.boxes.end(), box.begin(), box.end());
    image.scores.push_back(score);
    image.classes.push_back(classes_.emplace(class_id, classes_.size()).first->second);
  }

  DetectionFile::Image& ImageOf(const formats::Json& id) {
    const auto [place, is_new] = images_.emplace(id, file_.images.size());
    if (is_new) file_.images.push_back({id});
    return file_.images[place->second];
  }

  DetectionFile Finish(v1::BoxFormat format, bool names_images) && {
    if (!names_images) ImageOf(nullptr);
    file_.format = format;
    file_.names_images = names_images;
    return std::move(file_);
  }

 private:
  DetectionFile file_;
  std::map<formats::Json, size_t> images_;
  std::map<formats::Json, int32_t> classes_;
};

// Null if there is no such member.
const formats::Json& MemberOf(const formats::Json& object, const char* key) {
  static const formats::Json nothing;
  return object.is_object() && object.contains(key) ? object[key] : nothing;
}

absl::Status AddEntry(const formats::Json& entry, const char* box_key, const char* class_key,
                      const formats::Json& image, int32_t row, FileBuilder& builder) {
  const formats::Json& box = MemberOf(entry, box_key);
  const size_t length = std::string_view(box_key) == "rotated_box" ? 5 : 4;
  if (!box.is_array() || box.size() != length ||
      !std::ranges::all_of(box, &formats::Json::is_number) ||
      !MemberOf(entry, "score").is_number() || MemberOf(entry, class_key).is_structured() ||
      image.is_structured()) {
    return Invalid("detection ", row, ": expected an object with a score, and ", length,
                   " numbers as its ", box_key);
  }
  builder.Add(image, row, box.get<std::vector<float>>(), entry["score"].get<float>(),
              MemberOf(entry, class_key));
  return absl::OkStatus();
}

absl::StatusOr<DetectionFile> FromCoco(const formats::Json& results) {
  FileBuilder builder;
  const bool rotated = !results.empty() && results[0].contains("rotated_box");
  for (int32_t row = 0; const formats::Json& entry : results) {
    TD_RETURN_IF_ERROR(AddEntry(entry, rotated ? "rotated_box" : "bbox", "category_id",
                                MemberOf(entry, "image_id"), row++, builder));
  }
  return std::move(builder).Finish(rotated ? v1::BOX_FORMAT_CXCYWHA : v1::BOX_FORMAT_XYWH, true);
}

absl::StatusOr<DetectionFile> FromDetect(const formats::Json& images) {
  FileBuilder builder;
  std::optional<bool> rotated;
  for (int32_t index = 0; const formats::Json& image : images) {
    const formats::Json id = index++;
    builder.ImageOf(id);
    if (!MemberOf(image, "detections").is_array())
      return Invalid("image ", index - 1, ": expected a list of detections");
    for (int32_t row = 0; const formats::Json& entry : image["detections"]) {
      rotated = rotated.value_or(entry.contains("rotated_box"));
      const absl::Status status =
          AddEntry(entry, *rotated ? "rotated_box" : "box", "class", id, row++, builder);
      if (!status.ok()) return InContext(absl::StrCat("image ", index - 1), status);
    }
  }
  return std::move(builder).Finish(rotated == true ? v1::BOX_FORMAT_CXCYWHA : v1::BOX_FORMAT_XYXY,
                                   true);
}

absl::StatusOr<DetectionFile> FromJson(const std::string& text) {
  TD_ASSIGN_OR_RETURN(const formats::Json json, formats::ParseJson(text));
  if (json.is_array()) return FromCoco(json);
  if (json.contains("annotations") && json["annotations"].is_array())
    return FromCoco(json["annotations"]);
  if (MemberOf(json, "images").is_array()) return FromDetect(json["images"]);
  return Invalid("expected a list of COCO results, or what detect --json prints");
}

absl::StatusOr<HostTensor> FloatsIn(const formats::Table& table,
                                    const std::vector<size_t>& columns) {
  TD_ASSIGN_OR_RETURN(HostTensor numbers, table.Numbers(columns));
  return formats::TableAsWanted(std::move(numbers), {.kind = formats::Wanted::kFloats});
}

// Rows of a class, a centre and a size as fractions, and a score.
bool IsYoloText(const formats::Table& table) {
  if (table.row_count() == 0) return true;
  if (table.column_count() != 6) return false;
  const absl::StatusOr<HostTensor> numbers = FloatsIn(table, {0, 1, 2, 3, 4, 5});
  if (!numbers.ok()) return true;  // Reading it will name the cell.
  for (size_t i = 0; const float value : numbers->values<float>()) {
    if (i++ % 6 == 0 ? value != std::floor(value) || value < 0 : value < -0.5F || value > 1.5F)
      return false;
  }
  return true;
}

// 7, 007 and 7.0 are one id.
absl::StatusOr<formats::Json> IdIn(const formats::Table& table, size_t row,
                                   std::optional<size_t> column) {
  if (!column) return formats::Json();
  const std::string& cell = table.Cell(row, *column);
  if (int64_t whole = 0; absl::SimpleAtoi(cell, &whole)) return formats::Json(whole);
  const std::optional<double> number = formats::NumberIn(cell);
  if (number && *number == std::floor(*number) && std::abs(*number) < 0x1p53)
    return formats::Json(static_cast<int64_t>(*number));
  if (cell.empty() || !IsUtf8(cell))
    return Invalid("row ", row + 1,
                   " of the data: expected a class or an image as UTF-8 text, got ",
                   cell.empty() ? "an empty cell" : "other text");
  return formats::Json(cell);
}

// Boxes of the classes "dog" and "Dog." do not suppress each other, which is seldom meant.
void WarnOfAlikeNames(const formats::Table& table, size_t column,
                      const formats::ReadOptions& options) {
  std::map<std::string, std::string> by_letters;
  for (size_t row = 0; row < table.row_count(); ++row) {
    const std::string& name = table.Cell(row, column);
    if (formats::NumberIn(name)) continue;
    const std::string& first = by_letters.emplace(LettersOf(name), name).first->second;
    if (first == name) continue;
    options.Warn(
        absl::StrCat(Quoted(first), " and ", Quoted(name), " were read as different classes"));
    return;
  }
}

absl::StatusOr<DetectionFile> FromTable(const formats::Table& table, std::vector<std::string> names,
                                        v1::BoxFormat format, const formats::ReadOptions& options) {
  constexpr const char* kHint = "; name them, as in --columns x1,y1,x2,y2,score,class";
  if (names.empty()) names = table.headings();
  if (names.empty() && !IsYoloText(table)) {
    return Invalid("expected headings, or YOLO's class, cx, cy, w, h and score in fractions, got ",
                   table.column_count(), " other columns", kHint);
  }
  if (names.empty()) names = {"class", "cx", "cy", "w", "h", "score"};
  if (table.row_count() > 0 && names.size() != table.column_count()) {
    return Invalid("--columns: expected a name for each of the ", table.column_count(),
                   " columns, got ", names.size());
  }
  TD_ASSIGN_OR_RETURN(const BoxColumns columns, BoxColumns::Find(names, format));
  if (columns.box.empty() || !columns.score)
    return Invalid("expected columns for ", columns.box.empty() ? "the boxes" : "the scores",
                   kHint);
  TD_ASSIGN_OR_RETURN(const HostTensor boxes, FloatsIn(table, columns.box));
  TD_ASSIGN_OR_RETURN(const HostTensor scores, FloatsIn(table, {*columns.score}));
  FileBuilder builder;
  for (size_t row = 0; row < table.row_count(); ++row) {
    TD_ASSIGN_OR_RETURN(const formats::Json image, IdIn(table, row, columns.image));
    TD_ASSIGN_OR_RETURN(const formats::Json class_id, IdIn(table, row, columns.class_id));
    const size_t length = columns.box.size();
    builder.Add(image, static_cast<int32_t>(row),
                boxes.values<float>().subspan(row * length, length), scores.values<float>()[row],
                class_id);
  }
  if (columns.class_id) WarnOfAlikeNames(table, *columns.class_id, options);
  return std::move(builder).Finish(columns.format, columns.image.has_value());
}

}  // namespace

absl::StatusOr<DetectionFile> DetectionFile::Read(const std::string& path,
                                                  const std::vector<std::string>& columns,
                                                  v1::BoxFormat format,
                                                  const formats::ReadOptions& options) {
  if (formats::NamesTable(path)) {
    TD_ASSIGN_OR_RETURN(const formats::Table table, formats::ReadTable(path, options));
    return InContext(Quoted(path), FromTable(table, columns, format, options.For(Quoted(path))));
  }
  if (!formats::HasExtension(path, ".json")) {
    return Invalid(
        "SCORES is required, unless BOXES is a .json, .csv, .tsv or .txt file that has them too");
  }
  if (!columns.empty()) return Invalid("--columns: expected a table, got JSON");
  TD_ASSIGN_OR_RETURN(const std::string text, formats::ReadFile(path));
  TD_ASSIGN_OR_RETURN(DetectionFile file, InContext(Quoted(path), FromJson(text)));
  if (format == v1::BOX_FORMAT_UNSPECIFIED || format == file.format) return file;
  return Invalid("--box-format: expected none, since the file has a format of its own");
}

}  // namespace tensord::cli
