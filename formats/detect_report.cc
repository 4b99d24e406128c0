#include "tensord/formats/detect_report.h"

#include <absl/strings/escaping.h>
#include <absl/strings/str_format.h>

#include "tensord/proto/detections.h"

namespace tensord::formats {
namespace {

// A mask in COCO's uncompressed run-length form. It covers the source image, or the network's input
// if the op has no image size.
Json MaskJson(const v1::DetectOp& op, int image, const v1::Masks& masks, int detection) {
  const auto side = [](float end) {
    return static_cast<int>(std::clamp(std::ceil(end), 1.0F, 65536.0F));
  };
  int width = side(masks.extent(2));
  int height = side(masks.extent(3));
  if (!op.image_size().empty()) {
    const v1::Size& size = op.image_size(image % op.image_size_size());
    width = size.width();
    height = size.height();
  }
  return {{"size", {height, width}},
          {"counts", Mask(masks, detection, width, height).RunLengths()}};
}

Json TimingsJson(const v1::Timings& timings) {
  const auto micros = [](int64_t nanos) { return static_cast<float>(nanos) / 1000; };
  Json times = {{"queue_us", micros(timings.queue_ns())},
                {"copy_us", micros(timings.copy_ns())},
                {"compute_us", micros(timings.compute_ns())}};
  if (timings.model_ns() == 0) return times;
  const int64_t in_stages = timings.decode_ns() + timings.resize_ns() + timings.model_ns();
  times.update({{"decode_us", micros(timings.decode_ns())},
                {"resize_us", micros(timings.resize_ns())},
                {"model_us", micros(timings.model_ns())},
                {"postprocess_us", micros(timings.compute_ns() - in_stages)}});
  return times;
}

Json SourceJson(const SourcePhoto& photo, const v1::Size& size) {
  if (!photo.error.empty()) return {{"source", photo.path}, {"error", photo.error}};
  return {{"source", photo.path}, {"width", size.width()}, {"height", size.height()}};
}

Json FrameJson(const v1::TrackedFrame& frame) {
  return {{"camera", frame.camera()},
          {"frame", frame.number()},
          {"dropped_frames", frame.dropped()},
          {"repeated", frame.repeated()}};
}

std::string DetectionLine(const Detection& detection, const Labels& labels) {
  const auto [x1, y1, x2, y2] = detection.box;
  // Fractions of an image need more decimals than pixels.
  const int decimals = std::max(std::abs(x2), std::abs(y2)) < 2 ? 4 : 1;
  std::string row = absl::StrFormat("%6.4f", detection.score);
  for (const float edge : detection.box) absl::StrAppendFormat(&row, " %8.*f", decimals, edge);
  absl::StrAppendFormat(&row, " %7d  %s", detection.anchor, labels.Of(detection.class_id));
  if (detection.tile) absl::StrAppend(&row, "  tile ", *detection.tile);
  if (detection.track) absl::StrAppend(&row, "  track ", *detection.track);
  if (const auto& box = detection.rotated_box) {
    absl::StrAppendFormat(&row, "  %.1f x %.1f at %.3f rad", (*box)[2], (*box)[3], (*box)[4]);
  }
  return row + "\n";
}

}  // namespace

std::string DetectReport::Table() const {
  std::string text;
  for (int image = 0; image < response.images_size(); ++image) {
    const v1::Detections& detections = response.images(image);
    const int count = detections.scores_size();
    if (!photos.empty() && !photos[image].error.empty()) continue;
    absl::StrAppend(
        &text,
        photos.empty() ? absl::StrCat("image ", image) : absl::Utf8SafeCEscape(photos[image].path),
        ": ", count, count == 1 ? " detection" : " detections");
    if (detections.truncated()) text += ", cut by a cap";
    if (detections.invalid() > 0)
      absl::StrAppend(&text, ", ", detections.invalid(), " invalid dropped");
    text += count > 0 ? "\n SCORE       X1       Y1       X2       Y2  ANCHOR  CLASS\n" : "\n";
    for (const Detection& detection : Unpack(detections)) text += DetectionLine(detection, labels);
  }
  return text;
}

std::string DetectReport::AsJson() const {
  Json all = {{"images", ImagesAsJson()}, {"timings", TimingsJson(response.timings())}};
  if (!response.warnings().empty()) all["warnings"] = response.warnings();
  return JsonLine(all);
}

Json DetectReport::ImagesAsJson() const {
  Json images = Json::array();
  for (int image = 0; image < response.images_size(); ++image) {
    const v1::Detections& detections = response.images(image);
    images.push_back(photos.empty() ? Json::object()
                                    : SourceJson(photos[image], op.image_size(image)));
    if (images.back().contains("error")) continue;
    Json list = Json::array();
    for (const Detection& detection : Unpack(detections)) {
      Json entry = {{"box", detection.box},
                    {"score", detection.score},
                    {"class", detection.class_id},
                    {"anchor", detection.anchor}};
      if (labels.Has(detection.class_id)) entry["label"] = labels.Of(detection.class_id);
      if (detection.track)
        entry.update({{"track", *detection.track}, {"track_box", detection.track_box}});
      if (detection.tile) entry["tile"] = *detection.tile;
      if (detection.rotated_box) entry["rotated_box"] = *detection.rotated_box;
      if (!detection.keypoints.empty()) entry["keypoints"] = detection.keypoints;
      if (detections.has_masks()) {
        entry["mask"] = MaskJson(op, image, detections.masks(), static_cast<int>(list.size()));
      }
      list.push_back(std::move(entry));
    }
    images.back().update({{"detections", std::move(list)},
                          {"truncated", detections.truncated()},
                          {"invalid", detections.invalid()}});
    if (detections.has_frame()) images.back().update(FrameJson(detections.frame()));
    if (!photos.empty()) images.back()["timings"] = TimingsJson(photos[image].timings);
  }
  return images;
}

absl::StatusOr<std::string> DetectReport::AsCoco(const std::vector<int64_t>& image_ids,
                                                 const std::vector<int64_t>& category_ids) const {
  if (!image_ids.empty() && std::ssize(image_ids) != response.images_size()) {
    return Invalid("--image-ids: expected ", response.images_size(), ", got ", image_ids.size());
  }
  Json results = Json::array();
  for (int image = 0; image < response.images_size(); ++image) {
    const v1::Detections& detections = response.images(image);
    int index = 0;
    for (const Detection& detection : Unpack(detections)) {
      const int32_t id = detection.class_id;
      if (!category_ids.empty() && id >= std::ssize(category_ids)) {
        return Invalid("--category-ids: expected one for class ", id, ", got only ",
                       category_ids.size());
      }
      const auto [x1, y1, x2, y2] = detection.box;
      Json entry = {{"image_id", image_ids.empty() ? image : image_ids[image]},
                    {"category_id", category_ids.empty() ? id : category_ids[id]},
                    {"bbox", {x1, y1, x2 - x1, y2 - y1}},
                    {"score", detection.score}};
      if (detection.track) entry["track_id"] = *detection.track;
      if (!photos.empty()) entry["source"] = photos[image].path;
      if (detection.rotated_box) entry["rotated_box"] = *detection.rotated_box;
      for (const auto& keypoint : detection.keypoints) {
        for (const float value : keypoint) entry["keypoints"].push_back(value);
      }
      if (detections.has_masks())
        entry["segmentation"] = MaskJson(op, image, detections.masks(), index++);
      results.push_back(std::move(entry));
    }
  }
  return JsonLine(results);
}

}  // namespace tensord::formats
