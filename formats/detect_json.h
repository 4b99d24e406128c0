// Reads back the JSON that DetectReport writes.
#pragma once

#include "tensord/formats/labels.h"
#include "tensord/v1/service.pb.h"

namespace tensord::formats {

// Returns each image's detections, without tracks. The file's labels are added to `labels`, and
// must agree with the names that are already there.
absl::StatusOr<std::vector<v1::Detections>> ReadDetectJson(const std::string& path, Labels& labels);

}  // namespace tensord::formats
