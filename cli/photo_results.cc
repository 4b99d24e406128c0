#include "tensord/cli/photo_results.h"

#include <iostream>

#include "tensord/cli/command.h"
#include "tensord/cli/draw.h"
#include "tensord/formats/orientation.h"

namespace tensord::cli {

void PhotoResults::Add(const std::string& path, v1::PhotoResult result) {
  photos_.push_back({path, result.message(), result.timings()});
  if (result.code() != 0) errors_.push_back(StatusOf(result));
  for (int i = 0; i < result.labels_size() && !has_own_labels_; ++i) {
    labels_.Set(result.detections().classes(i), result.labels(i));
  }
  for (const std::string& warning : result.warnings()) {
    if (std::ranges::count(response_.warnings(), warning) == 0) response_.add_warnings(warning);
  }
  v1::Timings& sums = *response_.mutable_timings();
  sums.set_queue_ns(sums.queue_ns() + result.timings().queue_ns());
  sums.set_copy_ns(sums.copy_ns() + result.timings().copy_ns());
  sums.set_compute_ns(sums.compute_ns() + result.timings().compute_ns());
  sums.set_decode_ns(sums.decode_ns() + result.timings().decode_ns());
  sums.set_resize_ns(sums.resize_ns() + result.timings().resize_ns());
  sums.set_model_ns(sums.model_ns() + result.timings().model_ns());
  *sizes_.add_image_size() = result.size();
  response_.add_images()->Swap(result.mutable_detections());
}

void PhotoResults::DrawLast(const std::string& path) {
  if (!photos_.back().error.empty()) return;
  const absl::StatusOr<formats::StoredPicture> stored = formats::ReadPicture(photos_.back().path);
  absl::Status status = stored.status();
  if (stored.ok()) {
    formats::Picture picture = formats::Upright(stored->picture, stored->orientation);
    DrawDetections(*response_.images().rbegin(), labels_, picture);
    status = formats::WritePng(path, picture);
  }
  if (!status.ok()) errors_.push_back(status);
}

absl::Status PhotoResults::ReportProblems() const {
  std::ranges::for_each(response_.warnings(), Warn);
  if (errors_.size() <= 1) return errors_.empty() ? absl::OkStatus() : errors_[0];
  for (const absl::Status& error : errors_) std::cerr << error << "\n";
  return {errors_[0].code(),
          absl::StrCat(errors_.size(), " of the ", photos_.size(), " photos failed")};
}

}  // namespace tensord::cli
