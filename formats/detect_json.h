// Reads back the JSON that DetectReport writes.
#pragma once

#include "tensord/formats/labels.h"
#include "tensord/v1/service.pb.h"

namespace tensord::formats {

// Each image's detections, without tracks. Their labels are added to `labels`, and must agree with
// those that it has.
absl::StatusOr<std::vector<v1::Detections>> ReadDetectJson(const std::string& path, Labels& labels);

}  // namespace tensord::formats
