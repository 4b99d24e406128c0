// Testing one box against 32 others in shared memory, and settling a warp's boxes among themselves.
#pragma once

#include "tensord/kernels/suppress/rule.h"
#include "tensord/kernels/warp.cuh"

namespace tensord::kernels {

// Boxes in shared memory, laid out for a thread to test its own box against 32 at a time.
template <int kSize>
struct SharedBoxes {
  Box boxes[kSize];
  alignas(16) int32_t groups[kSize];
  alignas(16) float shares[kSize];

  __device__ void Set(int i, const Rule& rule, const Box& box, int32_t group) {
    boxes[i] = box;
    groups[i] = group;
    // IoU >= t exactly when the intersection is at least t / (1 + t) of the two areas' sum. A NaN
    // sends areas near the limits of f32 to the exact test.
    const float area = Area(box, 0);
    const bool ordinary = area == 0 || (area > 1e-20F && area < 1e30F);
    shares[i] = ordinary ? area * __fdividef(rule.min_overlap, 1 + rule.min_overlap) : NAN;
  }
};

// A bit for each of 32 boxes: whether it may overlap a given box enough, and whether it surely
// does.
struct Estimate {
  uint32_t maybe = 0;
  uint32_t surely = 0;
};

// For any rule: the boxes that are near enough to touch.
template <int kSize>
__device__ Estimate EstimateByDistance(const Rule& rule, const Box& box, int32_t group,
                                       const SharedBoxes<kSize>& others, int word) {
  const float reach = rule.min_overlap > 0 ? rule.pixel : kInfinity;
  const Box grown = {box.x1 - reach, box.y1 - reach, box.x2 + reach, box.y2 + reach};
  Estimate estimate;
#pragma unroll 8
  for (int i = 0; i < kWarp; ++i) {
    const Box other = others.boxes[word * kWarp + i];
    if ((others.groups[word * kWarp + i] == group) & (other.x1 <= grown.x2) &
        (other.x2 >= grown.x1) & (other.y1 <= grown.y2) & (other.y2 >= grown.y1)) {
      estimate.maybe |= 1U << i;
    }
  }
  return estimate;
}

// For plain IoU. It has no branch or division, and is unsure only very near the threshold.
template <int kSize>
__device__ Estimate EstimateIou(const Box& box, int32_t group, float share,
                                const SharedBoxes<kSize>& others, int word) {
  uint32_t below = 0;
  uint32_t above = 0;
  uint32_t same_group = 0;
#pragma unroll
  for (int i = kWarp - 1; i >= 0; --i) {
    const Box other = others.boxes[word * kWarp + i];
    const float width = fminf(box.x2, other.x2) - fmaxf(box.x1, other.x1);
    const float height = fminf(box.y2, other.y2) - fmaxf(box.y1, other.y1);
    const float twice_shared = (width + fabsf(width)) * height;
    const float needed = share + others.shares[word * kWarp + i];
    // Each shifts in the sign of a difference, which for a NaN is clear.
    below = __funnelshift_l(__float_as_uint(fmaf(needed, -1.99998F, twice_shared)), below, 1);
    above = __funnelshift_l(__float_as_uint(fmaf(needed, 2.00002F, -twice_shared)), above, 1);
    if (others.groups[word * kWarp + i] == group) same_group |= 1U << i;
  }
  return {~below & same_group, above & same_group};
}

// Which of the `eligible` among the `word`-th 32 `others` overlap `own.boxes[index]` enough.
// `test(i)` is the exact answer for others' box i.
template <bool kRotated, int kOwnSize, int kSize, typename Test>
__device__ uint32_t FindRivals(const Rule& rule, const SharedBoxes<kOwnSize>& own, int index,
                               const SharedBoxes<kSize>& others, int word, uint32_t eligible,
                               Test test) {
  const bool plain_iou = !kRotated && !rule.over_smaller && rule.pixel == 0 &&
                         rule.min_overlap > 1e-3F && rule.min_overlap < 2;
  const Box box = own.boxes[index];
  const int32_t group = own.groups[index];
  const Estimate estimate = plain_iou ? EstimateIou(box, group, own.shares[index], others, word)
                                      : EstimateByDistance(rule, box, group, others, word);
  uint32_t rivals = estimate.surely & eligible;
  for (uint32_t unsure = estimate.maybe & eligible & ~rivals; unsure != 0; unsure &= unsure - 1) {
    const int bit = __ffs(unsure) - 1;
    if (test(word * kWarp + bit)) rivals |= 1U << bit;
  }
  return rivals;
}

// Which of 32 boxes are decided, and how.
struct Verdicts {
  uint32_t kept;
  uint32_t dropped;
};

// Decides what can be decided among a warp's boxes. A box's `rivals` are the better lanes that
// overlap it: it is dropped once one of them is kept, and kept once all are dropped, unless it is
// `waiting` on a box elsewhere.
__device__ inline Verdicts SettleWarp(Verdicts verdicts, uint32_t rivals, bool waiting) {
  const bool keepable = !waiting && (verdicts.dropped >> Lane() & 1) == 0;
  while (true) {
    const uint32_t dropped_before = verdicts.dropped;
    // Several rounds between checks, since a branch costs as much as a round.
#pragma unroll
    for (int round = 0; round < 2; ++round) {
      verdicts.kept |= __ballot_sync(kAllLanes, keepable & ((rivals & ~verdicts.dropped) == 0));
      verdicts.dropped |= __ballot_sync(kAllLanes, (rivals & verdicts.kept) != 0);
    }
    if (verdicts.dropped == dropped_before || (verdicts.kept | verdicts.dropped) == kAllLanes) {
      return verdicts;
    }
  }
}

}  // namespace tensord::kernels
