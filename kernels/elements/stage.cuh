// Copies a warp's tile of a map's input to shared memory, in its stored type.
#pragma once

#include <cuda_pipeline.h>

#include "tensord/kernels/elements/map.h"
#include "tensord/kernels/warp.cuh"

namespace tensord::kernels {

using CopyUnit = Vec4<uint32_t>;

inline constexpr int kWarpElements = kWarp * kVecSize;
inline constexpr int kTileBytes = 2048;  // Of a warp's widest input.
inline constexpr int kTileUnits = kTileBytes / sizeof(CopyUnit);

// The offsets of elements `first`, `first + kWarp` and so on. Indices past the end use the last.
template <typename Index>
__device__ Vec4<int64_t> PlacesOf(const Walk& walk, int input, Index first) {
  const auto last = static_cast<Index>(walk.count - 1);
  Vec4<Index> rest = MakeVec4([&](int i) { return Min<Index>(first + i * kWarp, last); });
  Vec4<int64_t> places = {};
#pragma unroll 1
  for (int axis = 0; axis < walk.rank - 1; ++axis) {
#pragma unroll
    for (int i = 0; i < kVecSize; ++i)
      places[i] += walk.dims[axis].Peel(rest[i]) * walk.strides[input][axis];
  }
  return MakeVec4([&](int i) { return places[i] + rest[i] * walk.strides[input][walk.rank - 1]; });
}

template <typename Bits>
__device__ void StageScattered(const Walk& walk, int input, const Bits* from, int64_t start,
                               int size, Bits* stage) {
  if (walk.RestOfLine(start) >= size) {
    const int64_t step = walk.strides[input][0];
    const Bits* line = from + walk.Offset(input, start);
    // Asynchronous copies from one address would go one at a time.
    if (step == 0) {
      const Bits value = *line;
      for (int i = Lane(); i < size; i += kWarp) stage[i] = value;
      return;
    }
    if constexpr (sizeof(Bits) >= 4) {
#pragma unroll 4
      for (int i = Lane(); i < size; i += kWarp)
        __pipeline_memcpy_async(stage + i, line + i * step, sizeof(Bits));
      return;
    }
  }
  const bool narrow = walk.count < std::numeric_limits<int32_t>::max() - kTileBytes;
#pragma unroll 1
  for (int first = Lane(); first < size; first += kWarpElements) {
    const Vec4<int64_t> places = narrow ? PlacesOf<int32_t>(walk, input, start + first)
                                        : PlacesOf<int64_t>(walk, input, start + first);
    const Vec4<Bits> values = MakeVec4([&](int i) { return from[places[i]]; });
#pragma unroll
    for (int i = 0; i < kVecSize; ++i) stage[first + i * kWarp] = values[i];
  }
}

// `size` is a multiple of kWarpElements, and may reach past the end. The caller waits for the
// pipeline.
template <typename C>
__device__ void Stage(const MapPlan<C>& plan, int input, int64_t start, int size, CopyUnit* stage) {
  const auto& [elements, number, dense] = plan.inputs[input];
  if (elements.data == nullptr) return;
  const int width = BlockBytes(elements.dtype);
  if (!dense || start + size > plan.walk.count) {
    return VisitBits(width, [&]<typename Bits>(Bits) {
      StageScattered(plan.walk, input, static_cast<const Bits*>(elements.data), start, size,
                     reinterpret_cast<Bits*>(stage));
    });
  }
  const auto* units =
      reinterpret_cast<const CopyUnit*>(static_cast<const char*>(elements.data) + start * width);
#pragma unroll
  for (int first = 0; first < kTileUnits; first += kWarp) {
    const int unit = first + Lane();
    if (unit * int{sizeof(CopyUnit)} < size * width)
      __pipeline_memcpy_async(stage + unit, units + unit, sizeof(CopyUnit));
  }
}

}  // namespace tensord::kernels
