// The forms in which detections are printed.
#pragma once

#include <span>

#include "tensord/formats/json.h"
#include "tensord/formats/labels.h"
#include "tensord/v1/service.pb.h"

namespace tensord::formats {

// What is known of an image that the server got as a photo.
struct SourcePhoto {
  std::string path;
  std::string error;  // If it is set, the image's detections are not reported.
  v1::Timings timings;
};

struct DetectReport {
  std::string Table() const;
  std::string AsJson() const;
  Json ImagesAsJson() const;  // The list that AsJson() has under "images".
  // COCO's results format. Without `image_ids`, an image's id is its index in the batch. Without
  // `category_ids`, the category id is the class id.
  absl::StatusOr<std::string> AsCoco(const std::vector<int64_t>& image_ids,
                                     const std::vector<int64_t>& category_ids) const;

  const v1::DetectOp& op;
  const v1::DetectResponse& response;
  const Labels& labels;
  // Empty, or one for each image. If it is not empty, `op` must have each image's size.
  std::span<const SourcePhoto> photos;
};

}  // namespace tensord::formats
