// Reads the attributes that the detection ops share. What a message leaves out keeps its current
// value.
#pragma once

#include "tensord/engine/ops/enums.h"
#include "tensord/kernels/boxes/image_map.h"
#include "tensord/kernels/suppress/rule.h"
#include "tensord/v1/ops.pb.h"

namespace tensord::engine {

// For a Cap or a Threshold.
template <typename Message>
auto ValueOrNone(const Message& message) {
  return message.has_value() ? std::optional(message.value()) : std::nullopt;
}

inline kernels::Size FromProto(const v1::Size& size) { return {size.width(), size.height()}; }
inline kernels::Point FromProto(const v1::Point& point) { return {point.x(), point.y()}; }

inline absl::Status ReadResize(v1::Resize given, kernels::Resize& resize) {
  using enum kernels::Resize;
  constexpr kernels::Resize kResizes[] = {kLetterbox,        kExactLetterbox, kStretch,
                                          kLetterboxPerAxis, kTopLeft,        kTopLeftTruncated,
                                          kShortSide};
  static_assert(std::size(kResizes) == v1::Resize_MAX);
  int index = -1;
  TD_RETURN_IF_ERROR(ReadEnum("resize", given, index));
  if (index >= 0) resize = kResizes[index];
  return absl::OkStatus();
}

inline absl::Status ReadOverlap(const char* name, v1::Overlap overlap,
                                kernels::SuppressOptions& options) {
  int checked = 0;
  TD_RETURN_IF_ERROR(ReadEnum(name, overlap, checked));
  if (overlap != v1::OVERLAP_UNSPECIFIED) options.over_smaller = overlap == v1::OVERLAP_IOS;
  options.prob_iou = overlap == v1::OVERLAP_PROBIOU;
  return absl::OkStatus();
}

template <typename Op>
absl::Status ReadSuppressOptions(const Op& op, kernels::SuppressOptions& options) {
  TD_RETURN_IF_ERROR(ReadEnum("suppression", op.suppression(), options.method));
  TD_RETURN_IF_ERROR(ReadOverlap("overlap", op.overlap(), options));
  if (op.has_score_threshold()) options.score_threshold = ValueOrNone(op.score_threshold());
  if (op.has_iou_threshold()) options.iou_threshold = op.iou_threshold();
  if (op.has_sigma()) options.sigma = op.sigma();
  options.score_inclusive |= op.score_inclusive();
  options.iou_inclusive |= op.iou_inclusive();
  options.plus_one |= op.plus_one();
  options.class_agnostic |= op.class_agnostic();
  if (op.has_max_candidates()) options.max_candidates = ValueOrNone(op.max_candidates());
  if (op.has_max_detections()) options.max_detections = ValueOrNone(op.max_detections());
  if (op.has_max_per_class()) options.max_per_class = ValueOrNone(op.max_per_class());
  return absl::OkStatus();
}

template <typename Op>
absl::Status ReadGeometry(const Op& op, kernels::Geometry& geometry) {
  if (op.clip() && op.image_size().empty()) {
    return Invalid("clip: expected an image_size to clip to, got none");
  }
  if (op.has_input_size()) geometry.input_size = FromProto(op.input_size());
  for (const v1::Size& size : op.image_size()) geometry.image_sizes.push_back(FromProto(size));
  if (op.has_scale()) geometry.scale = op.scale();
  if (op.has_pad()) geometry.pad = FromProto(op.pad());
  geometry.shift = FromProto(op.shift());
  if (op.has_clip()) geometry.clip = op.clip();
  return absl::OkStatus();
}

// The variances or the weights, if given.
template <typename Op>
absl::StatusOr<std::optional<kernels::Quad>> ReadCodingFactors(const Op& op, bool ssd, bool rcnn) {
  if (!ssd && !op.variances().empty()) return Invalid("variances: expected none, except for ssd");
  if (!rcnn && !op.weights().empty()) return Invalid("weights: expected none, except for rcnn");
  const auto& values = ssd ? op.variances() : op.weights();
  if (values.empty()) return std::nullopt;
  if (values.size() != 4) {
    return Invalid(ssd ? "variances" : "weights", ": expected 4 values, got ", values.size());
  }
  return kernels::Quad{values[0], values[1], values[2], values[3]};
}

}  // namespace tensord::engine
