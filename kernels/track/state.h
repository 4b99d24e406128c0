// What a tracker knows between frames, and the tensor that holds it. Users store that tensor, so
// its layout, which docs/tracking.md gives, can change only with its version.
#pragma once

#include <span>
#include <vector>

#include "tensord/core/tensor.h"
#include "tensord/kernels/track/motion.h"

namespace tensord::kernels {

struct Track {
  enum Status : uint8_t { kUnconfirmed, kTracked, kLost };

  int64_t id = 0;
  int32_t class_id = 0;
  Status status = kUnconfirmed;
  bool expired = false;  // It ends at the next frame in which it is not matched.
  int64_t first_frame = 0;
  // When it was last matched, and to which detection of that frame.
  int64_t last_frame = 0;
  int32_t detection = 0;
  Box detected_box{};
  Motion motion;
};

struct TrackerState {
  // The tensor is f64 [1 + tracks, kColumns], and any rows after those are ignored.
  static constexpr int64_t kColumns = 25;
  // Ids and frame numbers up to this are exact as f64.
  static constexpr int64_t kHighestNumber = (int64_t{1} << 53) - 1;
  static constexpr int64_t kNoFrame = -1;

  // The first row.
  struct Summary {
    static absl::StatusOr<Summary> Read(std::span<const double> row);

    int64_t frame = kNoFrame;  // The last one.
    int64_t last_id = 0;
    int64_t tracks = 0;
    int64_t detections = 0;  // In the last frame.
  };

  static bool HasShapeOfOne(const TensorSpec& spec) {
    return spec.dtype() == DType::kF64 && spec.rank() == 2 && spec.dim(0) > 0 &&
           spec.dim(1) == kColumns;
  }

  static absl::Status CheckFrameNumber(int64_t number);

  // Empty `values` give a tracker that has seen no frame.
  static absl::StatusOr<TrackerState> Read(std::span<const double> values);
  int64_t rows() const { return 1 + std::ssize(tracks); }
  // It fills what is left of `values` with zeros.
  void Write(std::span<double> values) const;

  int64_t frame = kNoFrame;
  int64_t last_id = 0;
  int64_t detections = 0;
  std::vector<Track> tracks;  // In order of id.
};

}  // namespace tensord::kernels
