#include "tensord/formats/photo_report.h"

namespace tensord::formats {

void PhotoReport::Add(const std::string& source, v1::PhotoResult result) {
  photos_.push_back({source, result.message(), result.timings()});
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

}  // namespace tensord::formats
