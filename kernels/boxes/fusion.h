// Weighted boxes fusion, on the host.
#pragma once

#include "tensord/kernels/boxes/scored_boxes.h"
#include "tensord/kernels/context.h"

namespace tensord::kernels {

enum class FusedScore { kAverage, kMax, kBoxAndModelAverage, kAbsentModelAwareAverage };

struct FusionOptions {
  absl::Status Check() const;

  std::vector<float> weights;  // One for each model.
  float score_threshold = 0;
  float iou_threshold = 0.55F;
  FusedScore fused_score = FusedScore::kAverage;
  bool allow_overflow = false;
};

struct Fusion {
  // An upper bound on the host memory that fusion uses for each input box.
  static constexpr int64_t kBytesPerBox = 320;

  std::vector<ScoredBox> boxes;       // Best first.
  std::vector<int32_t> best_members;  // For each fused box, the index of its best input.
  std::vector<int32_t> groups;        // For each input, the box that it went into, or -1.
};

// `models` has the index of each box's weight.
absl::StatusOr<Fusion> FuseBoxes(const Context& context, const FusionOptions& options,
                                 std::span<const ScoredBox> boxes, Integers models);

}  // namespace tensord::kernels
