#include "tensord/kernels/suppress/suppress.h"

namespace tensord::kernels {

absl::Status Suppress(Context& context, const SuppressProblem& problem, Scan scan) {
  if (problem.layout.images == 0) return absl::OkStatus();
  if constexpr (kCudaBuilt) {
    if (context.backend() == Backend::kCuda) return SuppressCuda(context, problem, scan);
  }
  return SuppressCpu(context, problem, scan);
}

absl::StatusOr<int32_t> RowsNeeded(Context& context, const SuppressProblem& problem, Scan scan) {
  if (problem.layout.images == 0 || problem.mostly_candidates) return problem.rule.max_detections;
  auto* count = MostCandidatesCpu;
  if constexpr (kCudaBuilt) {
    if (context.backend() == Backend::kCuda) count = MostCandidatesCuda;
  }
  TD_ASSIGN_OR_RETURN(const int32_t candidates, count(context, problem, scan));
  return Min(candidates, problem.rule.max_detections);
}

int32_t FirstCapacity(const SuppressProblem& problem) {
  const CandidateLayout& layout = problem.layout;
  if (problem.mostly_candidates) return layout.most_per_image();
  return Min(layout.most_per_image(), Max(layout.anchors, 32768));
}

void AddCandidates(const CandidateLayout& layout, int32_t capacity, Candidates& candidates,
                   Scratch& scratch) {
  candidates = {layout, capacity};
  const int64_t boxes = int64_t{layout.images} * layout.boxes_per_image();
  scratch.Add(candidates.keys, int64_t{layout.images} * capacity).Add(candidates.boxes, boxes);
  if (layout.rotated) scratch.Add(candidates.rotated_boxes, boxes);
  if (layout.class_table) scratch.Add(candidates.classes, boxes);
}

}  // namespace tensord::kernels
