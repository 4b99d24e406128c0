// Non-maximum suppression on plain boxes and scores.
#pragma once

#include "tensord/core/tensor.h"
#include "tensord/kernels/suppress/suppress.h"

namespace tensord::kernels {

struct NmsOptions {
  BoxFormat format = BoxFormat::kXyxy;
  SuppressOptions suppress;
};

// For one image, leave out the B axis of the first three. All but `boxes` and `scores` may be null.
struct NmsInputs {
  const TensorView* boxes = nullptr;    // [B, N, 4], or 5 if rotated
  const TensorView* scores = nullptr;   // [B, N], or [B, C, N] for a score per class
  const TensorView* classes = nullptr;  // [B, N]
  const TensorView* counts = nullptr;   // [B]: the rows in use; the rest are padding
  // [B, 2]. The B images are tiles at these x, y offsets, and the result is one image, in which
  // box n of tile b has the index b * N + n.
  const TensorView* tile_offsets = nullptr;
};

struct NmsPlan {
  BoxFormat format = BoxFormat::kXyxy;
  int32_t boxes_per_entry = 0;  // N
  CandidateLayout layout;       // `layout.images` is the number of images in the result.
  Rule rule;                    // `rule.max_detections` is the result's rows per image.
};

// Checks all arguments. Reads the inputs' types and shapes, not their data.
absl::StatusOr<NmsPlan> PlanNms(const NmsOptions& options, const NmsInputs& inputs);

// Scans the scores, and returns a plan with the same result. Its rows are reduced if no image has
// enough candidates to fill them.
absl::StatusOr<NmsPlan> FitToCandidates(Context& context, NmsPlan plan, const NmsInputs& inputs);

absl::Status Nms(Context& context, const NmsPlan& plan, const NmsInputs& inputs,
                 const Selection& outputs);

}  // namespace tensord::kernels
