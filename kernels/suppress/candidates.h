// What a scan of a head, or of plain boxes, hands to suppression.
#pragma once

#include "tensord/kernels/boxes/rotated_box.h"

namespace tensord::kernels {

// A candidate's score and index (anchor * labels + label) in one integer. A better candidate has a
// larger key: a higher score, then a lower anchor, then a lower label. No candidate's key is 0.
using Key = uint64_t;

TD_PORTABLE Key MakeKey(float score, uint32_t index) {
  return Key{ToOrdered(score)} << 32 | ~index;
}
TD_PORTABLE float KeyScore(Key key) { return FromOrdered(static_cast<uint32_t>(key >> 32)); }
TD_PORTABLE uint32_t KeyIndex(Key key) { return ~static_cast<uint32_t>(key); }

// The limit on images * anchors * labels in one call.
inline constexpr int64_t kMaxCandidates = (int64_t{1} << 31) - (int64_t{1} << 25);

// One image's counters. Each Tally has its own cache line, since atomics on one line serialise.
struct alignas(128) Tally {
  TD_PORTABLE void Clear() {
    candidates = invalid = chunks_taken = capped = oddities = highest_score = 0;
  }
  // An assignment would also copy the padding.
  TD_PORTABLE void CopyFrom(const Tally& other) {
    candidates = other.candidates, invalid = other.invalid, capped = other.capped;
    oddities = other.oddities, highest_score = other.highest_score;
  }

  uint32_t candidates;  // Found; those beyond the capacity were not stored.
  uint32_t invalid;
  uint32_t chunks_taken;   // The chunks claimed so far on the GPU's matrix path.
  uint32_t capped;         // Found, and then taken out of `candidates` by a cap per level.
  uint32_t oddities;       // Signs that the data is not what its head says. See detect/mismatch.h.
  uint32_t highest_score;  // The highest score's bits, if kScoreAboveOne is set.
};

struct CandidateLayout {
  int32_t images = 0;
  int32_t anchors = 0;
  int32_t labels = 1;
  bool multi_label = false;    // An anchor may be a candidate under every label.
  bool box_per_label = false;  // Otherwise an anchor's labels share one box.
  bool rotated = false;
  bool class_table = false;  // Classes come from a table by anchor. Otherwise a label is a class.
  // If it is not 0, rotated boxes are compared as Gaussians, which can overlap enough only within
  // this many deviations of their centres.
  float gaussian_reach = 0;

  TD_PORTABLE int32_t most_per_image() const { return multi_label ? anchors * labels : anchors; }
  TD_PORTABLE int32_t boxes_per_image() const { return box_per_label ? anchors * labels : anchors; }
};

// The tables hold values only for the anchors that are candidates.
struct Candidates : CandidateLayout {
  int32_t capacity = 0;
  Key* keys = nullptr;       // [images, capacity], in no order
  Tally* tallies = nullptr;  // [images]
  Box* boxes = nullptr;      // [images, boxes_per_image]; safely enclosing ones if rotated
  RotatedBox* rotated_boxes = nullptr;
  int32_t* classes = nullptr;

  TD_PORTABLE Key* KeysOf(int image) const { return keys + int64_t{image} * capacity; }
  TD_PORTABLE int32_t AnchorOf(Key key) const {
    return static_cast<int32_t>(KeyIndex(key) / labels);
  }

  // The place of a candidate in the tables.
  TD_PORTABLE int32_t Slot(int image, int32_t anchor, int32_t label) const {
    return image * boxes_per_image() + (box_per_label ? anchor * labels + label : anchor);
  }
  TD_PORTABLE int32_t SlotOf(int image, Key key) const {
    return image * boxes_per_image() +
           (box_per_label ? static_cast<int32_t>(KeyIndex(key)) : AnchorOf(key));
  }

  TD_PORTABLE int32_t ClassOf(int image, Key key) const {
    return class_table ? classes[SlotOf(image, key)] : static_cast<int32_t>(KeyIndex(key) % labels);
  }

  // Each returns false, and stores nothing, for a box that is not finite.
  TD_PORTABLE bool Store(int32_t slot, const Box& box) const {
    if (!IsFinite(box)) return false;
    boxes[slot] = Ordered(box);
    return true;
  }
  TD_PORTABLE bool Store(int32_t slot, const RotatedBox& box) const {
    if (!Store(slot,
               gaussian_reach > 0 ? AroundGaussian(box, gaussian_reach) : SafelyEnclosing(box)))
      return false;
    rotated_boxes[slot] = box;
    return true;
  }
};

}  // namespace tensord::kernels
