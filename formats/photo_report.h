#pragma once

#include "tensord/formats/detect_report.h"

namespace tensord::formats {

// Gathers the results of one photo after another.
class PhotoReport {
 public:
  // If `labels` has any names, they replace the model's.
  explicit PhotoReport(Labels labels = {})
      : has_own_labels_(!labels.names().empty()), labels_(std::move(labels)) {}

  void Add(const std::string& source, v1::PhotoResult result);

  // The result points into this object.
  DetectReport Whole() const { return {sizes_, response_, labels_, photos_}; }

 private:
  const bool has_own_labels_;
  Labels labels_;
  v1::DetectOp sizes_;
  v1::DetectResponse response_;  // Its timings are the sums of the photos'.
  std::vector<SourcePhoto> photos_;
};

}  // namespace tensord::formats
