#pragma once

#include "tensord/engine/ops/op.h"
#include "tensord/kernels/suppress/selection.h"

namespace tensord::engine {

// Padded outputs of fewer bytes cost less to write than it costs to find how many rows are needed.
inline constexpr int64_t kLeastBytesToShorten = 4 << 20;

// Whether to count the candidates before making room for the rows of a selection.
inline bool IsWorthCounting(const kernels::CandidateLayout& layout, const kernels::Rule& rule) {
  constexpr int64_t kBytesPerRow = 28;
  return rule.max_detections > 1024 && rule.min_score.common > -kernels::kInfinity &&
         kBytesPerRow * layout.images * rule.max_detections >= kLeastBytesToShorten;
}

// Assumes the worst: every score passes, and every box overlaps all others but none is dropped.
inline Work WorkOfSuppression(const kernels::CandidateLayout& layout, const kernels::Rule& rule) {
  using kernels::Suppression;
  const double possible = layout.most_per_image();
  const double ranked = std::min<double>(possible, rule.max_candidates);
  const bool all_search =
      rule.method == Suppression::kFast || rule.max_per_class != kernels::kNoCap;
  const double searches = all_search ? ranked : std::min(ranked, rule.max_detections + 1.0);
  const double pairs = rule.method == Suppression::kNone ? 0 : searches * ranked;
  // Upright boxes under a hard method are tested 16 at a time.
  const double per_pair = rule.soft() || layout.rotated ? 16 : 0.25;
  return {.parallel = layout.images * (4 * possible + 200 * ranked),
          .serial = layout.images * pairs * per_pair};
}

// The outputs that detect and nms share. Each op declares them in its own order.
struct SelectionOutputs {
  absl::Status DeclareSummary(Binder& binder, int64_t images) {
    TD_ASSIGN_OR_RETURN(counts,
                        binder.Output({"counts", DType::kI32, {images}, OutputSpec::kCounts}));
    TD_ASSIGN_OR_RETURN(invalid, binder.Output({"invalid", DType::kI32, {images}}));
    TD_ASSIGN_OR_RETURN(truncated, binder.Output({"truncated", DType::kBool, {images}}));
    return absl::OkStatus();
  }

  absl::Status Allocate(const RowAllocator& allocate, int64_t rows) const {
    for (const TensorView* output : {indices, scores, classes, boxes, rotated}) {
      if (output != nullptr) TD_RETURN_IF_ERROR(allocate(output, rows));
    }
    return absl::OkStatus();
  }

  kernels::Selection Data() const {
    return {.indices = indices->as<int32_t>(),
            .scores = scores->as<float>(),
            .classes = classes->as<int32_t>(),
            .boxes = boxes->as<kernels::Box>(),
            .rotated = DataOrNull<float>(rotated),
            .counts = counts->as<int32_t>(),
            .invalid = invalid->as<int32_t>(),
            .truncated = truncated->as<uint8_t>()};
  }

  const TensorView* indices = nullptr;
  const TensorView* scores = nullptr;
  const TensorView* classes = nullptr;
  const TensorView* boxes = nullptr;
  const TensorView* rotated = nullptr;
  const TensorView* counts = nullptr;
  const TensorView* invalid = nullptr;
  const TensorView* truncated = nullptr;
};

}  // namespace tensord::engine
