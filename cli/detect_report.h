// The forms in which tensorctl prints detections.
#pragma once

#include "tensord/cli/labels.h"
#include "tensord/v1/service.pb.h"

namespace tensord::cli {

struct DetectReport {
  std::string Table() const;
  std::string AsJson() const;
  // COCO's results format. Without ids, an image's is its place in the batch, and a class is its
  // own.
  absl::StatusOr<std::string> AsCoco(const std::vector<int64_t>& image_ids,
                                     const std::vector<int64_t>& category_ids) const;

  const v1::DetectOp& op;
  const v1::DetectResponse& response;
  const Labels& labels;
};

}  // namespace tensord::cli
