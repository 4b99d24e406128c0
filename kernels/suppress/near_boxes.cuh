// Finds which of 32 boxes may overlap another enough, with five loads from shared memory. For each
// cell of a coarse grid, tables hold a bit for the boxes that begin by it, and that end from it on.
#pragma once

#include "tensord/kernels/suppress/rule.h"
#include "tensord/kernels/warp.cuh"

namespace tensord::kernels {

// The ends count from the far side of the grid.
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

  // At an IoU of t, two boxes share t of each one's width and height. So they still meet when each
  // loses t / 2 at either end. That fails to rounding only for areas near the least of f32.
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

// One box for each thread of a block. A word is the 32 of one warp.
template <int kThreads>
class NearBoxes {
 public:
  // For whole warps.
  __device__ void Set(Cells cells, int32_t group) {
    groups_[threadIdx.x] = group;
    Tables& tables = tables_[WarpIndex()];
    tables.x_begin[Lane()] = LanesUpToMine(cells.x_begin);
    tables.y_begin[Lane()] = LanesUpToMine(cells.y_begin);
    tables.x_end[Lane()] = LanesUpToMine(cells.x_end);
    tables.y_end[Lane()] = LanesUpToMine(cells.y_end);
    const uint32_t up_to = LanesUpToMine(group);
    const uint32_t below = __shfl_up_sync(kAllLanes, up_to, 1);
    tables.group[Lane()] = Lane() == 0 ? up_to : up_to ^ below;
  }

  __device__ int32_t group(int thread) const { return groups_[thread]; }

  // The rivals of a box among the `eligible` of a word, or with `kFirstOnly` one of them.
  // `overlaps(thread)` is the exact test against that thread's box.
  template <bool kFirstOnly = false, typename Overlaps>
  __device__ uint32_t Rivals(Cells cells, int32_t group, int word, uint32_t eligible,
                             Overlaps overlaps) const {
    const Tables& tables = tables_[word];
    uint32_t near =
        eligible & tables.group[group & (kWarp - 1)] & tables.x_begin[Grid::Mirrored(cells.x_end)] &
        tables.y_begin[Grid::Mirrored(cells.y_end)] & tables.x_end[Grid::Mirrored(cells.x_begin)] &
        tables.y_end[Grid::Mirrored(cells.y_begin)];
    uint32_t rivals = 0;
    for (; near != 0 && !(kFirstOnly && rivals != 0); near &= near - 1) {
      const int other = word * kWarp + __ffs(near) - 1;
      if (overlaps(other) & (groups_[other] == group)) rivals |= near & -near;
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

  int32_t groups_[kThreads];
  Tables tables_[kThreads / kWarp];
};

}  // namespace tensord::kernels
