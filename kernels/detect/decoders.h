// One small decoder for each layout that has a scan of its own, shared by the CPU and the GPU.
// described_head.h reads these and all other layouts, more slowly.
//
// A decoder derives from HeadData and has:
//   Row Open(image, anchor)        where the anchor's class scores are, and what scales them
//   Row Peek(image, anchor)        only where they are
//   float Score(row, label)        optional; by default the stored value
//   bool Store(candidates, image, anchor, label)   decodes the box; false if it is not finite
// It may also replace the other defaults of HeadData.
#pragma once

#include "tensord/kernels/boxes/coding.h"
#include "tensord/kernels/boxes/image_map.h"
#include "tensord/kernels/suppress/candidates.h"

namespace tensord::kernels {

struct Row {
  int64_t first = 0;  // The place of class 0's value.
  int64_t stride = 1;
  float largest = 0;  // These two for a softmax.
  float sum = 1;
  float confidence = 1;
};

struct HeadData {
  Floats predictions;
  Floats priors;  // Anchors or proposals.
  Floats boxes;
  int32_t anchors = 0;
  int32_t classes = 0;
  int32_t extras = 0;
  int32_t cells = 0;  // These two for SqueezeDet: H * W, and K.
  int32_t shapes = 0;
  BoxCoder coder;
  Lookup<ImageMap> maps;  // For the heads that map boxes before suppression.

  static constexpr int32_t kFirstClass = 0;  // 1 skips a background class.
  // The best class is the one with the largest stored value, so only its score is needed.
  static constexpr bool kRanksByValue = true;

  // The order in which to visit anchors, so that neighbouring threads read neighbouring values.
  TD_PORTABLE static int32_t AnchorAt(int32_t item) { return item; }
  TD_PORTABLE static bool Excludes(const Row& /*row*/, float /*min_score*/) { return false; }
  TD_PORTABLE static bool TooSmall(const Box& /*box*/) { return false; }
  TD_PORTABLE float Score(const Row& row, int32_t label) const { return Value(row, label); }
  TD_PORTABLE int32_t logits() const { return classes; }

  TD_PORTABLE float Value(const Row& row, int32_t label) const {
    return predictions[row.first + label * row.stride];
  }

  TD_PORTABLE int64_t Flat(int image, int32_t anchor) const {
    return int64_t{image} * anchors + anchor;
  }

  TD_PORTABLE Row WithSoftmax(Row row, int32_t logits) const {
    row.largest = -kInfinity;
    for (int32_t i = 0; i < logits; ++i) row.largest = Max(row.largest, Value(row, i));
    row.sum = 0;
    for (int32_t i = 0; i < logits; ++i) row.sum += Exp(Value(row, i) - row.largest);
    return row;
  }

  TD_PORTABLE float Softmax(const Row& row, int32_t label) const {
    return Exp(Value(row, label) - row.largest) / row.sum;
  }

  // The check comes first because clipping would make an infinite box finite.
  TD_PORTABLE bool StoreMapped(const Candidates& candidates, int image, int32_t slot,
                               const Box& box) const {
    return IsFinite(box) && candidates.Store(slot, maps[image](box));
  }
};

// [B, 4+C+extras, A]: yolov8 and its pose, segmentation and rotated forms.
struct YoloDecoder : HeadData {
  TD_PORTABLE int64_t Place(int image, int64_t channel, int32_t anchor) const {
    return (int64_t{image} * (4 + classes + extras) + channel) * anchors + anchor;
  }

  TD_PORTABLE Quad Cxcywh(int image, int32_t anchor) const {
    return QuadAt(predictions, Place(image, 0, anchor), anchors);
  }

  TD_PORTABLE float Extra(int image, int32_t extra, int32_t anchor) const {
    return predictions[Place(image, 4 + classes + extra, anchor)];
  }

  TD_PORTABLE Row Open(int image, int32_t anchor) const {
    return {Place(image, 4, anchor), anchors};
  }
  TD_PORTABLE Row Peek(int image, int32_t anchor) const { return Open(image, anchor); }

  TD_PORTABLE bool Store(const Candidates& candidates, int image, int32_t anchor,
                         int32_t /*label*/) const {
    return candidates.Store(candidates.Slot(image, anchor, 0),
                            ToCorners(Cxcywh(image, anchor), BoxFormat::kCxcywh));
  }
};

struct YoloObbDecoder : YoloDecoder {
  TD_PORTABLE bool Store(const Candidates& candidates, int image, int32_t anchor,
                         int32_t /*label*/) const {
    return candidates.Store(candidates.Slot(image, anchor, 0),
                            MakeRotated(Cxcywh(image, anchor), Extra(image, 0, anchor)));
  }
};

// [B, A, 5+C+extras]
struct Yolov5Decoder : HeadData {
  static constexpr bool kRanksByValue = false;

  TD_PORTABLE Row Open(int image, int32_t anchor) const {
    const int64_t first = Flat(image, anchor) * (5 + classes + extras);
    return {.first = first + 5, .confidence = predictions[first + 4]};
  }
  TD_PORTABLE Row Peek(int image, int32_t anchor) const { return Open(image, anchor); }

  // As in YOLOv5's own code, the objectness must pass the threshold by itself.
  TD_PORTABLE static bool Excludes(const Row& row, float min_score) {
    return row.confidence < min_score;
  }

  TD_PORTABLE float Score(const Row& row, int32_t label) const {
    return row.confidence * Value(row, label);
  }

  TD_PORTABLE bool Store(const Candidates& candidates, int image, int32_t anchor,
                         int32_t /*label*/) const {
    const Quad box = QuadAt(predictions, Flat(image, anchor) * (5 + classes + extras));
    return candidates.Store(candidates.Slot(image, anchor, 0), ToCorners(box, BoxFormat::kCxcywh));
  }
};

// [B, A, 4+C]
struct SsdDecoder : HeadData {
  static constexpr int32_t kFirstClass = 1;

  TD_PORTABLE Row Open(int image, int32_t anchor) const {
    return {Flat(image, anchor) * (4 + classes) + 4};
  }
  TD_PORTABLE Row Peek(int image, int32_t anchor) const { return Open(image, anchor); }

  TD_PORTABLE bool Store(const Candidates& candidates, int image, int32_t anchor,
                         int32_t /*label*/) const {
    const Quad delta = QuadAt(predictions, Flat(image, anchor) * (4 + classes));
    return candidates.Store(candidates.Slot(image, anchor, 0),
                            coder.Decode(delta, QuadAt(priors, int64_t{anchor} * 4)));
  }
};

// [B, K(C+5), H, W]: K * C logits, K confidences, then K * 4 deltas. An anchor is cell * K + k.
struct SqueezeDetDecoder : HeadData {
  TD_PORTABLE int32_t AnchorAt(int32_t item) const { return item % cells * shapes + item / cells; }

  // The place of the anchor's first value in a group of channels that has `values` per anchor.
  TD_PORTABLE int64_t Place(int image, int32_t anchor, int32_t values_before,
                            int32_t values) const {
    return (Flat(image, 0) * (classes + 5) + int64_t{anchors} * values_before) +
           int64_t{anchor % shapes} * values * cells + anchor / shapes;
  }

  TD_PORTABLE Row Open(int image, int32_t anchor) const {
    const float logit = predictions[Place(image, anchor, classes, 1)];
    Row row = WithSoftmax({Place(image, anchor, 0, classes), cells}, classes);
    row.confidence = Sigmoid(logit);
    return row;
  }

  TD_PORTABLE float Score(const Row& row, int32_t label) const {
    return Softmax(row, label) * row.confidence;
  }

  TD_PORTABLE bool Store(const Candidates& candidates, int image, int32_t anchor,
                         int32_t /*label*/) const {
    const Quad delta = QuadAt(predictions, Place(image, anchor, classes + 1, 4), cells);
    return StoreMapped(candidates, image, candidates.Slot(image, anchor, 0),
                       coder.Decode(delta, QuadAt(priors, int64_t{anchor} * 4)));
  }
};

// Logits [B, R, C], deltas [B, R, 4C] and proposals [B, R, 4] as corners.
struct RcnnDecoder : HeadData {
  static constexpr int32_t kFirstClass = 1;

  TD_PORTABLE Row Open(int image, int32_t anchor) const {
    return WithSoftmax(Peek(image, anchor), logits());
  }
  TD_PORTABLE Row Peek(int image, int32_t anchor) const { return {Flat(image, anchor) * logits()}; }

  TD_PORTABLE float Score(const Row& row, int32_t label) const { return Softmax(row, label); }

  // As in torchvision, this removes the boxes that clipping has flattened.
  TD_PORTABLE static bool TooSmall(const Box& box) {
    return box.x2 - box.x1 < 0.01F || box.y2 - box.y1 < 0.01F;
  }

  TD_PORTABLE bool Store(const Candidates& candidates, int image, int32_t anchor,
                         int32_t label) const {
    const int64_t flat = Flat(image, anchor);
    const Box proposal = ToCorners(QuadAt(priors, flat * 4), BoxFormat::kXyxy);
    return StoreMapped(candidates, image, candidates.Slot(image, anchor, label),
                       coder.Decode(QuadAt(boxes, (flat * classes + label) * 4),
                                    FromCorners(proposal, BoxFormat::kCxcywh)));
  }
};

// Logits [B, Q, C+1], the last for no object, and boxes [B, Q, 4].
struct DetrDecoder : HeadData {
  TD_PORTABLE int32_t logits() const { return classes + 1; }

  TD_PORTABLE Row Open(int image, int32_t anchor) const {
    return WithSoftmax(Peek(image, anchor), logits());
  }
  TD_PORTABLE Row Peek(int image, int32_t anchor) const { return {Flat(image, anchor) * logits()}; }

  TD_PORTABLE float Score(const Row& row, int32_t label) const { return Softmax(row, label); }

  TD_PORTABLE bool Store(const Candidates& candidates, int image, int32_t anchor,
                         int32_t /*label*/) const {
    return candidates.Store(candidates.Slot(image, anchor, 0),
                            ToCorners(QuadAt(boxes, Flat(image, anchor) * 4), BoxFormat::kCxcywh));
  }
};

}  // namespace tensord::kernels
