// Which candidates survive: the options as callers give them, and the form that kernels use.
#pragma once

#include <optional>

#include "tensord/core/status.h"
#include "tensord/kernels/suppress/candidates.h"

namespace tensord::kernels {

enum class Suppression {
  kGreedy,        // A kept box drops the worse boxes that it overlaps.
  kFast,          // Any box, even a dropped one, drops the worse boxes that it overlaps.
  kSoftLinear,    // A kept box multiplies overlapping boxes' scores by 1 - overlap.
  kSoftGaussian,  // The factor is exp(-overlap^2 / sigma), with no threshold.
  kMerge,         // As kGreedy, and a kept box grows to enclose those it drops.
  kNone,
};

struct SuppressOptions {
  Suppression method = Suppression::kGreedy;
  std::optional<float> score_threshold;
  float iou_threshold = 0.5F;
  bool score_inclusive = false;  // These two turn > into >=.
  bool iou_inclusive = false;
  bool over_smaller = false;  // Intersection over the smaller box, in place of the union.
  bool plus_one = false;      // A width is x2 - x1 + 1.
  bool class_agnostic = false;
  float sigma = 0.5F;
  std::optional<int64_t> max_candidates;
  std::optional<int64_t> max_detections;
  std::optional<int64_t> max_per_class;
  bool prob_iou = false;  // For rotated boxes, in place of the polygons' overlap.
};

inline constexpr int32_t kNoCap = std::numeric_limits<int32_t>::max();

// Both thresholds are inclusive here; a strict one is the next float up.
struct Rule {
  Suppression method = Suppression::kGreedy;
  float min_overlap = 0;
  float pixel = 0;
  float sigma = 0;
  bool over_smaller = false;
  bool class_agnostic = false;
  // `min_score.common` is the lowest of all. A table has NaN for a class that is filtered out.
  Lookup<float> min_score;
  int32_t max_candidates = kNoCap;
  int32_t max_per_class = kNoCap;
  int32_t max_detections = 0;  // Also the rows per image of the output.
  // The threshold for probIoU, or -1 if that is not used. Searches treat `min_overlap` as a bound
  // on the overlap of areas, so with probIoU it is set just above 0.
  float min_prob_iou = -1;

  TD_PORTABLE bool soft() const {
    return method == Suppression::kSoftLinear || method == Suppression::kSoftGaussian;
  }

  // Only candidates of one group affect each other.
  TD_PORTABLE int32_t Group(int32_t class_id) const { return class_agnostic ? 0 : class_id; }

  TD_PORTABLE float Overlap(const Box& better, const Box& worse) const {
    return OverlapRatio(Intersection(better, worse, pixel), Area(better, pixel), Area(worse, pixel),
                        over_smaller);
  }
  TD_PORTABLE float Overlap(const RotatedBox& better, const RotatedBox& worse) const {
    if (min_prob_iou >= 0) {
      const float overlap = ProbIou(better, worse);
      return overlap >= min_prob_iou ? overlap : 0.0F;
    }
    return OverlapRatio(Intersection(better, worse), Area(better), Area(worse), over_smaller);
  }

  // Whether two rotated boxes overlap enough. Each `around_` box safely encloses its rotated box.
  TD_PORTABLE bool Suppresses(const Box& around_better, const RotatedBox& better,
                              const Box& around_worse, const RotatedBox& worse) const {
    return min_overlap <= 0 || (Intersection(around_better, around_worse, 0) > 0 &&
                                Overlap(better, worse) >= min_overlap);
  }

  // Soft suppression: the key of a candidate after a kept box overlapped it, or 0 if it is dropped.
  TD_PORTABLE Key Decay(Key key, int32_t class_id, float overlap) const {
    if (overlap < min_overlap) return key;
    const float weight =
        method == Suppression::kSoftLinear ? 1 - overlap : Exp(-(overlap * overlap) / sigma);
    const float score = KeyScore(key) * weight;
    return score >= min_score[class_id] ? MakeKey(score, KeyIndex(key)) : 0;
  }
};

// The least score that passes `threshold`.
float MinScore(std::optional<float> threshold, bool inclusive);

// Checks the options, alone and against the kind of boxes.
absl::StatusOr<Rule> MakeRule(const SuppressOptions& options, const CandidateLayout& layout);

// For CandidateLayout::gaussian_reach.
float GaussianReach(const Rule& rule);

// A layout with those three sizes, if they are within the limits.
absl::StatusOr<CandidateLayout> MakeLayout(int64_t images, int64_t anchors, int64_t labels);

}  // namespace tensord::kernels
