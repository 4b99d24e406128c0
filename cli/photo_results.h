#pragma once

#include "tensord/cli/detect_report.h"

namespace tensord::cli {

// Gathers the results of one photo after another.
class PhotoResults {
 public:
  // If `labels` has any names, they replace the model's.
  explicit PhotoResults(formats::Labels labels)
      : has_own_labels_(!labels.names().empty()), labels_(std::move(labels)) {}

  void Add(const std::string& path, v1::PhotoResult result);
  // Writes the last photo with its detections as a PNG file, unless it has failed.
  void DrawLast(const std::string& path);

  DetectReport Report() const { return {sizes_, response_, labels_, photos_}; }
  // Prints the warnings and errors on standard error, and fails if there was an error.
  absl::Status ReportProblems() const;

 private:
  const bool has_own_labels_;
  formats::Labels labels_;
  v1::DetectOp sizes_;
  v1::DetectResponse response_;  // Its timings are the sums of the photos'.
  std::vector<SourcePhoto> photos_;
  std::vector<absl::Status> errors_;
};

}  // namespace tensord::cli
