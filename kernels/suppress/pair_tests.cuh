// Testing one box against 32 others in shared memory, and settling a warp's boxes among themselves.
#pragma once

#include "tensord/kernels/suppress/rule.h"
#include "tensord/kernels/warp.cuh"

namespace tensord::kernels {

// A bit for each of 32 boxes that is in `group` and near enough to `box` to deserve an exact test.
__device__ inline uint32_t NearbyMask(const Rule& rule, const Box& box, int32_t group,
                                      const Box* boxes, const int32_t* groups) {
  const float reach = rule.min_overlap > 0 ? rule.pixel : kInfinity;
  const Box grown = {box.x1 - reach, box.y1 - reach, box.x2 + reach, box.y2 + reach};
  uint32_t nearby = 0;
#pragma unroll
  for (int i = 0; i < kWarp; ++i) {
    const Box other = boxes[i];
    if ((groups[i] == group) & (other.x1 <= grown.x2) & (other.x2 >= grown.x1) &
        (other.y1 <= grown.y2) & (other.y2 >= grown.y1)) {
      nearby |= 1U << i;
    }
  }
  return nearby;
}

// The bits of `mask` whose number passes `test`.
template <typename Test>
__device__ uint32_t FilterBits(uint32_t mask, Test test) {
  for (uint32_t rest = mask; rest != 0; rest &= rest - 1) {
    const int bit = __ffs(rest) - 1;
    if (!test(bit)) mask &= ~(1U << bit);
  }
  return mask;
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
  const uint32_t own = 1U << Lane();
  while (true) {
    const Verdicts before = verdicts;
    verdicts.kept |= __ballot_sync(
        kAllLanes, !waiting && (verdicts.dropped & own) == 0 && (rivals & ~verdicts.dropped) == 0);
    verdicts.dropped |= __ballot_sync(kAllLanes, (rivals & verdicts.kept) != 0);
    if (verdicts.dropped == before.dropped) return verdicts;
  }
}

}  // namespace tensord::kernels
