#include "tensord/kernels/suppress/rule.h"

#include "tensord/kernels/arguments.h"
#include "tensord/kernels/context.h"

namespace tensord::kernels {
namespace {

float Least(float threshold, bool inclusive) {
  return inclusive ? threshold : std::nextafter(threshold, kInfinity);
}

absl::StatusOr<int32_t> Cap(const char* name, std::optional<int64_t> cap) {
  if (cap && *cap < 0) return Invalid(name, ": expected 0 or more, or none, got ", *cap);
  return static_cast<int32_t>(Min<int64_t>(cap.value_or(kNoCap), kNoCap));
}

float MinOverlap(const SuppressOptions& options) {
  if (options.method == Suppression::kNone) return kInfinity;
  if (options.method == Suppression::kSoftGaussian) return Least(0, false);
  return Least(options.iou_threshold, options.iou_inclusive);
}

}  // namespace

float MinScore(std::optional<float> threshold, bool inclusive) {
  return threshold ? Least(*threshold, inclusive) : -kInfinity;
}

absl::StatusOr<Rule> MakeRule(const SuppressOptions& options, const CandidateLayout& layout) {
  if (options.score_threshold) {
    TD_RETURN_IF_ERROR(CheckFinite("score_threshold", *options.score_threshold));
  }
  TD_RETURN_IF_ERROR(CheckFraction("iou_threshold", options.iou_threshold));
  TD_RETURN_IF_ERROR(CheckPositive("sigma", options.sigma));
  if (layout.rotated && options.plus_one) {
    return Invalid("plus_one: expected upright boxes, got rotated ones");
  }
  if (layout.rotated && options.method == Suppression::kMerge) {
    return Invalid("merging: expected upright boxes, got rotated ones");
  }
  if (options.prob_iou && !layout.rotated)
    return Invalid("overlap: expected rotated boxes for probiou, got upright ones");
  Rule rule = {.method = options.method,
               .min_overlap = MinOverlap(options),
               .pixel = options.plus_one ? 1.0F : 0.0F,
               .sigma = options.sigma,
               .over_smaller = options.over_smaller,
               .class_agnostic = options.class_agnostic,
               .min_score = {MinScore(options.score_threshold, options.score_inclusive)}};
  if (options.prob_iou && options.method != Suppression::kNone) {
    rule.min_prob_iou = std::exchange(rule.min_overlap, Min(rule.min_overlap, Least(0, false)));
    rule.over_smaller = false;
  }
  TD_ASSIGN_OR_RETURN(rule.max_candidates, Cap("max_candidates", options.max_candidates));
  TD_ASSIGN_OR_RETURN(rule.max_per_class, Cap("max_per_class", options.max_per_class));
  TD_ASSIGN_OR_RETURN(const int32_t detections, Cap("max_detections", options.max_detections));
  rule.max_detections = Min(Min(detections, rule.max_candidates), layout.most_per_image());
  return rule;
}

// At a probIoU of t, the Bhattacharyya distance is at most d = -ln(1 - (1 - t)^2). Along any axis,
// the centres are then no further apart than 2 sqrt(d) times the sum of the deviations.
float GaussianReach(const Rule& rule) {
  if (rule.min_prob_iou < 0) return 0;
  const double threshold = Min(rule.min_prob_iou, 1.0F);
  const double coefficient = Max(threshold * (2 - threshold) - 1e-5, 1e-8);
  return static_cast<float>(2.01 * std::sqrt(-std::log(coefficient)));
}

absl::StatusOr<CandidateLayout> MakeLayout(int64_t images, int64_t anchors, int64_t labels) {
  if (images > kMaxImages) {
    return Invalid("expected a batch of at most ", kMaxImages, " images, got ", images);
  }
  labels = Max<int64_t>(labels, 1);
  if (Max<int64_t>(anchors, 1) > kMaxCandidates / Max<int64_t>(images, 1) / labels) {
    return Invalid("expected at most ", kMaxCandidates, " scores in one call, got ", images,
                   " images of ", anchors, " boxes with ", labels, " each");
  }
  return CandidateLayout{.images = static_cast<int32_t>(images),
                         .anchors = static_cast<int32_t>(anchors),
                         .labels = static_cast<int32_t>(labels)};
}

}  // namespace tensord::kernels
