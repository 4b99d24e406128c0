// Makes candidates of the anchors of any described head. See suppress/scan.h.
#pragma once

#include "tensord/kernels/context.h"
#include "tensord/kernels/detect/described_head.h"
#include "tensord/kernels/detect/mismatch.h"

// Prevents inlining of a scan's rare path, which is long and has several callers.
#ifdef __CUDACC__
#define TD_PORTABLE_ONCE __host__ __device__ __noinline__
#else
#define TD_PORTABLE_ONCE
#endif

namespace tensord::kernels {

// The terms of an anchor's softmax.
struct SoftmaxSums {
  float largest = 0;
  float sum = 1;
};

struct DescribedScanner {
  // Whether a scan can look at each score by itself, and call Offer() for those that reach the
  // floor. Otherwise it must call this object for each anchor.
  TD_PORTABLE bool FiltersScores() const {
    return head.activation != Activation::kSoftmax && head.scores > 1;
  }
  // True for a NaN too, so that it gets counted.
  TD_PORTABLE bool ReachesFloor(float value) const { return !(value < floor); }

  TD_PORTABLE float Objectness(const Spot& spot) const {
    if (!head.Has(kObjectnessSlot)) return 1;
    const float value = head.Value(spot, kObjectnessSlot, 0);
    return head.activation == Activation::kNone ? value : Sigmoid(value);
  }

  // False if no class of the anchor can be a candidate.
  TD_PORTABLE bool IsOpen(const Candidates& candidates, const Spot& spot) const {
    if (counts.data != nullptr) {
      const int64_t count = counts[spot.image];
      if (spot.anchor == 0 && (count < 0 || count > head.anchor_count))
        Expectations::Note(candidates.tallies[spot.image], kBadCount);
      if (spot.anchor >= count) return false;
    }
    return !(Objectness(spot) < least_objectness);
  }

  // `value` is the class's entry among the scores.
  template <typename Sink>
  TD_PORTABLE_ONCE void Offer(const Candidates& candidates, Spot spot, int32_t label, float value,
                              SoftmaxSums sums, Sink& sink) const {
    float score = value;
    if (head.activation == Activation::kSigmoid) score = Sigmoid(value);
    if (head.activation == Activation::kSoftmax) score = Exp(value - sums.largest) / sums.sum;
    if (head.Has(kObjectnessSlot)) score *= Objectness(spot);
    if (head.objectness == ObjectnessRule::kRootOfProduct) score = sqrtf(score);
    if (score < min_score.common) return;

    Tally& tally = candidates.tallies[spot.image];
    const int32_t slot = candidates.Slot(spot.image, spot.anchor, label);
    int32_t class_id = label;
    if (candidates.class_table) {
      const double id = ClassOf(spot);
      if (!(id >= 0 && id < class_limit) || id != static_cast<int32_t>(id)) {
        Expectations::Note(tally, kBadClass);
        return sink.Invalid();
      }
      class_id = candidates.classes[slot] = static_cast<int32_t>(id);
      if (min_score.table != nullptr && class_id >= table_length) return;
    }
    const float least = min_score[class_id];
    if (score < least || IsNan(least)) return;
    expected.CheckScore(tally, score);
    if (IsNan(score) || !StoreBox(candidates, spot, slot, label, Expectations::IsConfident(score)))
      return sink.Invalid();
    const Box& box = candidates.boxes[slot];
    if (least_side > 0 && (box.x2 - box.x1 < least_side || box.y2 - box.y1 < least_side)) return;
    sink.Add(MakeKey(score, spot.anchor * candidates.labels + label));
  }

  template <typename Sink>
  TD_PORTABLE void operator()(const Candidates& candidates, const Spot& spot, Sink& sink) const {
    if (!IsOpen(candidates, spot)) return;
    const SoftmaxSums sums = head.activation == Activation::kSoftmax ? SumsOf(spot) : SoftmaxSums{};
    // A softmax has no fixed floor, so use one relative to its largest logit. That skips the
    // exponential for most classes.
    const float least =
        head.activation == Activation::kSoftmax ? sums.largest + softmax_floor : floor;
    Key best = 0;
    head.ForEachValue(spot, kScoresSlot, first_class, candidates.labels - first_class,
                      [&](int32_t index, float value) {
                        if (value < least && !IsNan(sums.sum)) return;
                        if (candidates.multi_label)
                          return Offer(candidates, spot, first_class + index, value, sums, sink);
                        best = Max(best, MakeKey(value, first_class + index));
                      });
    if (best != 0)
      Offer(candidates, spot, static_cast<int32_t>(KeyIndex(best)), KeyScore(best), sums, sink);
  }

  TD_PORTABLE SoftmaxSums SumsOf(const Spot& spot) const {
    SoftmaxSums sums = {-kInfinity, 0};
    head.ForEachValue(spot, kScoresSlot, 0, head.scores, [&](int32_t /*index*/, float value) {
      sums.largest = Max(sums.largest, value);
    });
    head.ForEachValue(spot, kScoresSlot, 0, head.scores, [&](int32_t /*index*/, float value) {
      sums.sum += Exp(value - sums.largest);
    });
    return sums;
  }

  TD_PORTABLE double ClassOf(const Spot& spot) const {
    const Field& field = head.FieldOf(spot, kClassSlot);
    const double stored = NumberAt(field.data, field.dtype, spot.In(field));
    // A dequantised id is only approximately whole, so round it.
    return field.scale == 1 && field.zero_point == 0
               ? stored
               : rint((stored - field.zero_point) * field.scale);
  }

  // False for a box that is not finite.
  TD_PORTABLE bool StoreBox(const Candidates& candidates, const Spot& spot, int32_t slot,
                            int32_t label, bool confident) const {
    // A real box is never this many cells from its own cell, nor exp(kMostOffset) cells long.
    constexpr float kMostOffset = 12;
    Tally& tally = candidates.tallies[spot.image];
    const Quad values = head.BoxValues(spot, label);
    const float largest = Max(Max(values.a, values.b), Max(values.c, values.d));
    if (confident && head.coding == BoxCoding::kCellExp && largest > kMostOffset &&
        IsFinite(largest))
      Expectations::Note(tally, kDecodedBox);
    const Box box = head.Decode(spot, values);
    if (!IsFinite(box)) return false;  // Check before clipping, which would make the box finite.
    if (confident) expected.CheckBox(tally, Ordered(box));
    if (candidates.rotated)
      return candidates.Store(slot, MakeRotated(values, head.Value(spot, kExtrasSlot, 0)));
    return candidates.Store(slot, maps_boxes ? maps[spot.image](box) : box);
  }

  TD_PORTABLE uint32_t Sample(int image, int32_t anchor) const {
    const Spot spot = head.Locate(image, anchor);
    const Field& field = head.FieldOf(spot, kScoresSlot);
    const int64_t first = spot.In(field);
    float values[Expectations::kSampledScores];
    field.Read(
        [&](int i) {
          return first + int64_t{Expectations::SampledScore(i, head.scores)} * field.value_stride;
        },
        values);
    return expected.OdditiesOf(values);
  }

  Lookup<float> min_score;  // As in Rule.
  // Lower bounds for a passing score: on its stored value, on its logit minus the largest logit of
  // its softmax, and on its objectness.
  float floor = -kInfinity;
  float softmax_floor = -kInfinity;
  float least_objectness = -kInfinity;
  int32_t first_class = 0;
  int32_t class_limit = 0;   // For ids from the data, which must be below this.
  int32_t table_length = 0;  // Of `min_score`. Classes beyond it are not wanted.
  float least_side = 0;
  bool maps_boxes = false;
  Lookup<ImageMap> maps;
  Integers counts;
  Expectations expected;
  DescribedHead head;
};

absl::Status ScanDescribedCpu(Context& context, const Candidates& candidates,
                              const DescribedScanner& scanner);
absl::Status ScanDescribedCuda(Context& context, const Candidates& candidates,
                               const DescribedScanner& scanner);

}  // namespace tensord::kernels
