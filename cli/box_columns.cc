#include "tensord/cli/box_columns.h"

#include <absl/strings/ascii.h>
#include <absl/strings/strip.h>

#include "tensord/proto/convert.h"
#include "tensord/proto/op_text.h"

namespace tensord::cli {
namespace {

using Spellings = std::initializer_list<const char*>;

class Headings {
 public:
  // Case, punctuation and a prefix such as bbox_ do not count.
  explicit Headings(const std::vector<std::string>& headings) {
    for (std::string name : headings) {
      std::erase_if(name, [](char letter) { return !absl::ascii_isalnum(letter); });
      absl::AsciiStrToLower(&name);
      absl::string_view rest = name;
      for (const char* prefix : {"bbox", "box", "bb"}) absl::ConsumePrefix(&rest, prefix);
      names_.emplace_back(rest);
    }
  }

  // Returns the column of the first of `spellings` that is among the headings.
  std::optional<size_t> Find(Spellings spellings) {
    for (const char* spelling : spellings) {
      const auto found = std::ranges::find(names_, spelling);
      if (found == names_.end()) continue;
      if (std::ranges::count(names_, spelling) > 1)
        status_ = Invalid("expected one column named ", spelling, ", got several");
      return found - names_.begin();
    }
    return std::nullopt;
  }

  // Empty unless there is a column for each.
  std::vector<size_t> FindAll(std::initializer_list<Spellings> each) {
    std::vector<size_t> columns;
    for (const Spellings spellings : each) {
      const std::optional<size_t> column = Find(spellings);
      if (!column) return {};
      columns.push_back(*column);
    }
    return columns;
  }

  const absl::Status& status() const { return status_; }

 private:
  std::vector<std::string> names_;
  absl::Status status_;
};

// Empty if the headings do not name such boxes.
std::vector<size_t> ColumnsIn(v1::BoxFormat format, Headings& headings) {
  const Spellings left = {"x1", "xmin", "minx", "left"};
  const Spellings top = {"y1", "ymin", "miny", "top"};
  const Spellings width = {"w", "width"};
  const Spellings height = {"h", "height"};
  std::vector<size_t> columns;
  if (format == v1::BOX_FORMAT_XYXY || format == v1::BOX_FORMAT_YXYX) {
    columns = headings.FindAll({{"x0"}, {"y0"}, {"x1"}, {"y1"}});
    if (columns.empty())
      columns = headings.FindAll(
          {left, top, {"x2", "xmax", "maxx", "right"}, {"y2", "ymax", "maxy", "bottom"}});
    if (format == v1::BOX_FORMAT_XYXY || columns.empty()) return columns;
    return {columns[1], columns[0], columns[3], columns[2]};
  }
  if (format == v1::BOX_FORMAT_XYWH) return headings.FindAll({left, top, width, height});
  return headings.FindAll({{"cx", "xc", "xcenter", "xcentre", "centerx", "centrex"},
                           {"cy", "yc", "ycenter", "ycentre", "centery", "centrey"},
                           width,
                           height});
}

absl::Status FindBox(Headings& headings, v1::BoxFormat given, BoxColumns& found) {
  const bool has_size = given >= v1::BOX_FORMAT_XYWH && given != v1::BOX_FORMAT_YXYX;
  if (given != v1::BOX_FORMAT_UNSPECIFIED) found = {given, ColumnsIn(given, headings)};
  for (const v1::BoxFormat format :
       {v1::BOX_FORMAT_XYXY, v1::BOX_FORMAT_CXCYWH, v1::BOX_FORMAT_XYWH}) {
    if (!found.box.empty()) break;
    found = {format, ColumnsIn(format, headings)};
    if (found.box.empty() || given == v1::BOX_FORMAT_UNSPECIFIED) continue;
    return Invalid("expected boxes as ", ChoiceName(*v1::BoxFormat_descriptor()->value(given)),
                   ", got headings that say ",
                   ChoiceName(*v1::BoxFormat_descriptor()->value(format)));
  }
  if (found.box.empty()) {
    found = {given, headings.FindAll({{"x"}, {"y"}, {"w", "width"}, {"h", "height"}})};
    if (!found.box.empty() && !has_size)
      return Invalid(
          "x and y may be a box's corner or its centre; give --box-format xywh or cxcywh");
  }
  if (found.box.empty()) return absl::OkStatus();
  const std::optional<size_t> angle = headings.Find({"angle", "a", "r", "rotation", "theta"});
  if (given == v1::BOX_FORMAT_CXCYWHA) {
    if (!angle) return Invalid("expected a column named angle, for cxcywha");
    found.box.push_back(*angle);
  } else if (angle && given == v1::BOX_FORMAT_UNSPECIFIED &&
             found.format == v1::BOX_FORMAT_CXCYWH) {
    return Invalid(
        "there is a column of angles; give --box-format cxcywha if they are in radians, or cxcywh "
        "to ignore them");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<BoxColumns> BoxColumns::Find(const std::vector<std::string>& names,
                                            v1::BoxFormat format) {
  Headings headings(names);
  BoxColumns found;
  TD_RETURN_IF_ERROR(FindBox(headings, format, found));
  found.score = headings.Find({"score", "scores", "confidence", "conf", "probability", "prob"});
  found.class_id = headings.Find({"classid", "class", "cls", "classes", "categoryid", "category",
                                  "labelid", "label", "classname", "labelname", "name"});
  found.image = headings.Find({"imageid", "image", "imagename", "imagepath", "img", "filename",
                               "file", "frameid", "frame"});
  TD_RETURN_IF_ERROR(headings.status());
  return found;
}

const google::protobuf::FieldDescriptor* BoxFormatFieldOf(
    const google::protobuf::FieldDescriptor& operand) {
  const google::protobuf::Descriptor& op = *operand.containing_type();
  if (operand.name() == "anchors") return op.FindFieldByName("anchor_format");
  if (operand.name() != "boxes" && operand.name() != "first" && operand.name() != "second")
    return nullptr;
  return op.FindFieldByName(&op == v1::ConvertBoxesOp::descriptor() ? "from_format" : "box_format");
}

absl::StatusOr<v1::Operand> ReadBoxTable(const std::string& path,
                                         const formats::ReadOptions& options,
                                         const google::protobuf::FieldDescriptor& operand,
                                         google::protobuf::Message& op) {
  TD_ASSIGN_OR_RETURN(const formats::Table table, formats::ReadTable(path, options));
  const google::protobuf::FieldDescriptor* field = BoxFormatFieldOf(operand);
  auto given = static_cast<v1::BoxFormat>(op.GetReflection()->GetEnumValue(op, field));
  // The first operand has been read as corners, if nothing has set the format.
  if (operand.name() == "second" && given == v1::BOX_FORMAT_UNSPECIFIED)
    given = v1::BOX_FORMAT_XYXY;
  const auto read = [&]() -> absl::StatusOr<v1::Operand> {
    TD_ASSIGN_OR_RETURN(const BoxColumns columns, BoxColumns::Find(table.headings(), given));
    if (!columns.box.empty()) op.GetReflection()->SetEnumValue(&op, field, columns.format);
    TD_ASSIGN_OR_RETURN(HostTensor numbers,
                        columns.box.empty() ? table.AllNumbers() : table.Numbers(columns.box));
    TD_ASSIGN_OR_RETURN(
        numbers, formats::TableAsWanted(std::move(numbers), {.kind = formats::Wanted::kFloats}));
    return Inline(std::move(numbers));
  };
  return InContext(Quoted(path), read());
}

}  // namespace tensord::cli
