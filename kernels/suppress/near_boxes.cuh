// Finds which of 32 boxes may overlap a given box enough, with five loads from shared memory. For
// each cell of a coarse grid, bit masks mark the boxes that begin at or before that cell, and the
// boxes that end at or after it.
#pragma once

#include "tensord/kernels/suppress/rule.h"
#include "tensord/kernels/warp.cuh"

namespace tensord::kernels {

// The grid cells that a box spans. `x_end` and `y_end` count from the far side of the grid.
struct alignas(4) Cells {
  uint8_t x_begin, y_begin, x_end, y_end;
};

// 32 cells along each axis. Where they lie affects only speed.
class Grid {
 public:
  // It spans the samples, one from each lane. Boxes that are compared need the same grid.
  __device__ Grid(const Rule& rule, bool rotated, const Box& sample)
      : x_(Axis::Spanning(sample.x1, sample.x2)),
        y_(Axis::Spanning(sample.y1, sample.y2)),
        reach_(rule.min_overlap > 0 ? rule.pixel * 0.5F : kInfinity),
        trim_(!rotated && !rule.over_smaller && rule.pixel == 0 && rule.min_overlap > 1e-3F
                  ? fminf(rule.min_overlap, 1) * 0.499F
                  : 0) {}

  // Two boxes with an IoU of t overlap by at least t of each one's width and height, so they still
  // meet after t / 2 is trimmed from each end. Rounding breaks that only for tiny areas, so such
  // boxes are not trimmed.
  __device__ Cells CellsOf(const Box& box) const {
    const bool trims = trim_ > 0 && Area(box, 0) > 1e-20F;
    const float x_inset = trims ? (box.x2 - box.x1) * trim_ : -reach_;
    const float y_inset = trims ? (box.y2 - box.y1) * trim_ : -reach_;
    return {x_.CellOf(box.x1 + x_inset), y_.CellOf(box.y1 + y_inset),
            Mirrored(x_.CellOf(box.x2 - x_inset)), Mirrored(y_.CellOf(box.y2 - y_inset))};
  }

  __device__ static uint8_t Mirrored(uint8_t cell) { return cell ^ (kWarp - 1); }

 private:
  struct Axis {
    __device__ static Axis Spanning(float low, float high) {
      low = WarpMin(low);
      return {low, fminf(fmaxf(__fdividef(kWarp, WarpMax(high) - low), 1e-30F), 1e30F)};
    }

    __device__ uint8_t CellOf(float position) const {
      return min(__float2uint_rz((position - origin) * scale), kWarp - 1U);
    }

    float origin, scale;
  };

  Axis x_, y_;
  float reach_, trim_;
};

// What the exact test needs of a box. A rotated box is too large to copy, so its index is used.
template <bool kRotated>
using Shape = std::conditional_t<kRotated, int32_t, Box>;

template <bool kRotated>
__device__ Shape<kRotated> ShapeOf(const Box& box, int32_t place) {
  if constexpr (kRotated) {
    return place;
  } else {
    return box;
  }
}

template <bool kRotated>
struct Probe {
  Shape<kRotated> shape;
  int32_t group;
  Cells cells;
};

// Whether two boxes overlap enough for the better to suppress the worse.
struct PairTest {
  __device__ bool operator()(const Box& better, const Box& worse) const {
    return rule.Overlap(better, worse) >= rule.min_overlap;
  }
  __device__ bool operator()(int32_t better, int32_t worse) const {
    return rule.Suppresses(boxes[better], rotated[better], boxes[worse], rotated[worse]);
  }

  struct Estimate {
    bool surely, maybe;
  };

  // Without a branch or a division. It is unsure only near the threshold, or the limits of f32.
  __device__ Estimate Quickly(const Box& a, const Box& b) const {
    constexpr float kTiny = 1e-37F;
    const float shared = fmaxf(fminf(a.x2, b.x2) - fmaxf(a.x1, b.x1) + rule.pixel, 0) *
                         fmaxf(fminf(a.y2, b.y2) - fmaxf(a.y1, b.y1) + rule.pixel, 0);
    const float areas[] = {Area(a, rule.pixel), Area(b, rule.pixel)};
    const float whole = rule.over_smaller ? Min(areas[0], areas[1]) : areas[0] + areas[1] - shared;
    return {shared > fmaf(whole, rule.min_overlap * 1.000001F, kTiny),
            !(shared < fmaf(whole, rule.min_overlap * 0.999999F - kTiny, -kTiny))};
  }

  const Rule& rule;
  const Box* boxes;
  const RotatedBox* rotated;
};

// One box for each thread of a block. A word is the 32 of one warp.
template <int kThreads, bool kRotated>
class NearBoxes {
 public:
  // For whole warps.
  __device__ void Set(const Probe<kRotated>& own) {
    shapes_[threadIdx.x] = own.shape;
    groups_[threadIdx.x] = own.group;
    Tables& tables = tables_[WarpIndex()];
    tables.x_begin[Lane()] = LanesUpToMine(own.cells.x_begin);
    tables.y_begin[Lane()] = LanesUpToMine(own.cells.y_begin);
    tables.x_end[Lane()] = LanesUpToMine(own.cells.x_end);
    tables.y_end[Lane()] = LanesUpToMine(own.cells.y_end);
    const uint32_t up_to = LanesUpToMine(own.group);
    const uint32_t below = __shfl_up_sync(kAllLanes, up_to, 1);
    tables.group[Lane()] = Lane() == 0 ? up_to : up_to ^ below;
  }

  __device__ Probe<kRotated> ProbeOf(int thread, Cells cells) const {
    return {shapes_[thread], groups_[thread], cells};
  }

  // The boxes of a word that may be rivals.
  __device__ uint32_t Near(const Probe<kRotated>& own, int word) const {
    const Tables& tables = tables_[word];
    const auto [x_begin, y_begin, x_end, y_end] = own.cells;
    return tables.group[own.group & (kWarp - 1)] & tables.x_begin[Grid::Mirrored(x_end)] &
           tables.y_begin[Grid::Mirrored(y_end)] & tables.x_end[Grid::Mirrored(x_begin)] &
           tables.y_end[Grid::Mirrored(y_begin)];
  }

  // The rivals among the `eligible` of a word, or with `kAny` at least one of them.
  template <bool kAny = false>
  __device__ uint32_t Rivals(const PairTest& test, const Probe<kRotated>& own, int word,
                             uint32_t eligible) const {
    const auto thread_of = [&](uint32_t bit) { return word * kWarp + 31 - __clz(bit | 1); };
    uint32_t unsure = eligible & Near(own, word);
    uint32_t rivals = 0;
    if constexpr (!kRotated) {
      const auto estimate = [&](int thread, uint32_t bit) {
        const auto [surely, maybe] = test.Quickly(shapes_[thread], own.shape);
        if (surely & (groups_[thread] == own.group)) rivals |= bit;
        if (surely | !maybe) unsure &= ~bit;
      };
      // If many boxes are near, testing all 32 is faster than iterating over the set bits.
      if (!kAny && __any_sync(__activemask(), __popc(unsure) > 12)) {
#pragma unroll 8
        for (int i = 0; i < kWarp; ++i) estimate(word * kWarp + i, 1U << i);
        rivals &= eligible;
      } else {
        for (uint32_t left = unsure; left != 0 && !(kAny && rivals != 0);) {
#pragma unroll
          for (int i = 0; i < (kAny ? 1 : 2); ++i, left &= left - 1) {
            estimate(thread_of(left & -left), left & -left);
          }
        }
      }
    }
    for (; unsure != 0 && !(kAny && rivals != 0); unsure &= unsure - 1) {
      const uint32_t bit = unsure & -unsure;
      if (groups_[thread_of(bit)] == own.group && test(shapes_[thread_of(bit)], own.shape)) {
        rivals |= bit;
      }
    }
    return rivals;
  }

 private:
  struct Tables {
    uint32_t x_begin[kWarp], y_begin[kWarp], x_end[kWarp], y_end[kWarp], group[kWarp];
  };

  // The lanes whose `value`, in its low five bits, is at most this lane's number.
  __device__ static uint32_t LanesUpToMine(uint32_t value) {
    uint32_t lanes = kAllLanes;
#pragma unroll
    for (int bit = 1; bit < kWarp; bit *= 2) {
      const uint32_t clear = __ballot_sync(kAllLanes, (value & bit) == 0);
      const uint32_t mine = (Lane() & bit) != 0 ? kAllLanes : 0;
      lanes = (clear & lanes) | (mine & (clear | lanes));
    }
    return lanes;
  }

  Shape<kRotated> shapes_[kThreads];
  int32_t groups_[kThreads];
  Tables tables_[kThreads / kWarp];
};

}  // namespace tensord::kernels
