#include "tensord/client/raw_rows.h"

#include <cstring>
#include <numeric>

#include "tensord/v1/service.pb.h"

namespace tensord::internal {
namespace {

// Gives each image its rows of `bytes`.
template <typename Image, typename T>
void Distribute(const std::string& bytes, const v1::RawRows& raw,
                google::protobuf::RepeatedPtrField<Image>& images,
                google::protobuf::RepeatedField<T>* (Image::*field_of)()) {
  const size_t rows = std::accumulate(raw.counts().begin(), raw.counts().end(), size_t{0});
  if (bytes.empty() || rows == 0) return;
  const size_t per_row = bytes.size() / sizeof(T) / rows;
  const char* next = bytes.data();
  for (int image = 0; image < std::min(images.size(), raw.counts_size()); ++image) {
    const auto count = static_cast<int>(raw.counts(image) * per_row);
    if (count == 0) continue;
    google::protobuf::RepeatedField<T>& field = *(images[image].*field_of)();
    field.Reserve(field.size() + count);
    std::memcpy(field.AddNAlreadyReserved(count), next, count * sizeof(T));
    next += count * sizeof(T);
  }
}

template <typename Response>
void UnpackImages(Response& response) {
  if (!response.has_raw()) return;
  const v1::RawRows& raw = response.raw();
  auto& images = *response.mutable_images();
  using Image = std::remove_cvref_t<decltype(images[0])>;
  Distribute(raw.boxes(), raw, images, &Image::mutable_boxes);
  Distribute(raw.rotated_boxes(), raw, images, &Image::mutable_rotated_boxes);
  Distribute(raw.scores(), raw, images, &Image::mutable_scores);
  Distribute(raw.classes(), raw, images, &Image::mutable_classes);
  if constexpr (std::is_same_v<Image, v1::Kept>) {
    Distribute(raw.indices(), raw, images, &Image::mutable_indices);
  } else {
    Distribute(raw.anchors(), raw, images, &Image::mutable_anchors);
    Distribute(raw.tiles(), raw, images, &Image::mutable_tiles);
    Distribute(raw.keypoints(), raw, images, &Image::mutable_keypoints);
  }
  response.clear_raw();
}

void UnpackJob(v1::JobResult& result) {
  if (result.has_detect()) UnpackImages(*result.mutable_detect());
  if (result.has_nms()) UnpackImages(*result.mutable_nms());
}

}  // namespace

void UnpackRawRows(google::protobuf::Message& response) {
  if (auto* detect = dynamic_cast<v1::DetectResponse*>(&response)) {
    UnpackImages(*detect);
  } else if (auto* nms = dynamic_cast<v1::NmsResponse*>(&response)) {
    UnpackImages(*nms);
  } else if (auto* frame = dynamic_cast<v1::StreamResponse*>(&response)) {
    UnpackJob(*frame->mutable_result());
  } else if (auto* batch = dynamic_cast<v1::BatchResponse*>(&response)) {
    for (v1::JobResult& result : *batch->mutable_results()) UnpackJob(result);
  }
}

}  // namespace tensord::internal
