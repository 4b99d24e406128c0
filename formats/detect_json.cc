#include "tensord/formats/detect_json.h"

#include "tensord/formats/file.h"
#include "tensord/formats/json.h"
#include "tensord/proto/convert.h"
#include "tensord/proto/detections.h"

namespace tensord::formats {
namespace {

// These throw Json::exception where a member is missing or has another type.

absl::Status AddNumbers(const Json& list, size_t length,
                        google::protobuf::RepeatedField<float>& to) {
  if (list.size() != length) return Invalid("expected ", length, " numbers, got ", list.size());
  for (const float number : list.get<std::vector<float>>()) to.Add(number);
  return absl::OkStatus();
}

absl::StatusOr<int32_t> Int32In(const Json& number) {
  if (number.is_number_integer() && number >= INT32_MIN && number <= INT32_MAX)
    return number.get<int32_t>();
  return Invalid("expected a whole number of 32 bits, got ", Quoted(JsonText(number)));
}

absl::Status AddMask(const Json& mask, v1::Masks& masks) {
  TD_ASSIGN_OR_RETURN(const int64_t height, Int32In(mask.at("size").at(0)));
  TD_ASSIGN_OR_RETURN(const int64_t width, Int32In(mask.at("size").at(1)));
  v1::Size size;
  size.set_width(static_cast<int32_t>(width));
  size.set_height(static_cast<int32_t>(height));
  const int64_t line_bytes = LineBytesOf(size);
  const int64_t first = std::ssize(masks.bits());
  if (std::min(width, height) < 1 || first + line_bytes * height > kMaxInlineBytes) {
    return Invalid("expected masks with pixels, and under 2 GiB of them, got one of ", width, "x",
                   height);
  }
  if (first == 0) {
    *masks.mutable_size() = size;
    for (const int64_t side : {int64_t{0}, int64_t{0}, width, height})
      masks.add_extent(static_cast<float>(side));
  } else if (width != masks.size().width() || height != masks.size().height()) {
    return Invalid("expected the masks of one image to have one size");
  }
  std::string& bits = *masks.mutable_bits();
  bits.resize(first + line_bytes * height);
  int64_t pixel = 0;
  for (bool is_set = false; const Json& run : mask.at("counts")) {
    TD_ASSIGN_OR_RETURN(const int64_t length, Int32In(run));
    const int64_t end = pixel + length;
    if (length < 0 || end > width * height) return Invalid("expected runs within the mask's size");
    for (; is_set && pixel < end; ++pixel) {
      const int64_t x = pixel / height;
      char& byte = bits[first + pixel % height * line_bytes + x / 8];
      byte = static_cast<char>(byte | 0x80 >> x % 8);
    }
    pixel = end;
    is_set = !is_set;
  }
  return pixel == width * height ? absl::OkStatus() : Invalid("expected runs that fill the mask");
}

absl::Status AddLabel(int32_t id, const std::string& label, Labels& labels) {
  if (labels.Has(id) && labels.Of(id) != label) {
    return Invalid("class ", id, " is ", Quoted(label), " here and ", Quoted(labels.Of(id)),
                   " before it; the lists must number their classes alike");
  }
  labels.Set(id, label);
  return absl::OkStatus();
}

absl::Status AddDetection(const Json& entry, Labels& labels, v1::Detections& to) {
  TD_RETURN_IF_ERROR(InContext("box", AddNumbers(entry.at("box"), 4, *to.mutable_boxes())));
  TD_ASSIGN_OR_RETURN(const int32_t id, InContext("class", Int32In(entry.at("class"))));
  TD_ASSIGN_OR_RETURN(const int32_t anchor, Int32In(entry.value("anchor", Json(to.scores_size()))));
  to.add_scores(entry.at("score").get<float>());
  to.add_classes(id);
  to.add_anchors(anchor);
  if (entry.contains("label")) TD_RETURN_IF_ERROR(AddLabel(id, entry["label"], labels));
  if (entry.contains("rotated_box")) {
    TD_RETURN_IF_ERROR(
        InContext("rotated_box", AddNumbers(entry["rotated_box"], 5, *to.mutable_rotated_boxes())));
  }
  const int before = to.keypoints_size();
  for (const Json& keypoint : entry.value("keypoints", Json::array())) {
    TD_RETURN_IF_ERROR(InContext("keypoints", AddNumbers(keypoint, 3, *to.mutable_keypoints())));
  }
  if (int64_t{to.keypoints_size() - before} * to.scores_size() != to.keypoints_size()) {
    return Invalid("expected as many keypoints as the detections before it have");
  }
  if (!entry.contains("mask")) return absl::OkStatus();
  return InContext("mask", AddMask(entry["mask"], *to.mutable_masks()));
}

absl::Status AddImage(const Json& image, Labels& labels, v1::Detections& to) {
  if (image.contains("error")) {
    return Invalid("expected detections, got the error ", Quoted(JsonText(image["error"])));
  }
  for (int row = 0; const Json& entry : image.at("detections")) {
    TD_RETURN_IF_ERROR(
        InContext(absl::StrCat("detection ", row++), AddDetection(entry, labels, to)));
  }
  TD_ASSIGN_OR_RETURN(const int32_t invalid, Int32In(image.value("invalid", Json(0))));
  to.set_invalid(invalid);
  to.set_truncated(image.value("truncated", false));
  return absl::OkStatus();
}

absl::StatusOr<std::vector<v1::Detections>> ImagesInJson(const std::string& text, Labels& labels) {
  TD_ASSIGN_OR_RETURN(const Json json, ParseJson(text));
  std::vector<v1::Detections> images;
  try {
    for (const Json& image : json.at("images")) {
      const std::string context = absl::StrCat("image ", images.size());
      TD_RETURN_IF_ERROR(InContext(context, AddImage(image, labels, images.emplace_back())));
    }
  } catch (const Json::exception& error) {
    const std::string what = error.what();
    return Invalid("expected what detect --json prints: ", what.substr(what.find(']') + 2));
  }
  return images;
}

}  // namespace

absl::StatusOr<std::vector<v1::Detections>> ReadDetectJson(const std::string& path,
                                                           Labels& labels) {
  TD_ASSIGN_OR_RETURN(const std::string text, ReadFile(path));
  return InContext(Quoted(path), ImagesInJson(text, labels));
}

}  // namespace tensord::formats
