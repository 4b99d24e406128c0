#include "tensord/client/raw_rows.h"

#include <cstring>

#include "tensord/v1/service.pb.h"

namespace tensord::internal {
namespace {

template <typename T>
void UnpackField(const std::string& bytes, google::protobuf::RepeatedField<T>* field) {
  const int count = static_cast<int>(bytes.size() / sizeof(T));
  if (count == 0) return;
  field->Reserve(field->size() + count);
  std::memcpy(field->AddNAlreadyReserved(count), bytes.data(), count * sizeof(T));
}

template <typename Response>
void UnpackImages(Response& response) {
  for (auto& image : *response.mutable_images()) {
    if (!image.has_raw()) continue;
    const v1::RawRows& raw = image.raw();
    UnpackField(raw.boxes(), image.mutable_boxes());
    UnpackField(raw.rotated_boxes(), image.mutable_rotated_boxes());
    UnpackField(raw.scores(), image.mutable_scores());
    UnpackField(raw.classes(), image.mutable_classes());
    if constexpr (std::is_same_v<Response, v1::NmsResponse>) {
      UnpackField(raw.indices(), image.mutable_indices());
    } else {
      UnpackField(raw.anchors(), image.mutable_anchors());
      UnpackField(raw.tiles(), image.mutable_tiles());
      UnpackField(raw.keypoints(), image.mutable_keypoints());
    }
    image.clear_raw();
  }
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
