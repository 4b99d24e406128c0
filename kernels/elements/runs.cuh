// Moves several aligned runs per thread. The type is chosen once for them all, so that every load
// is issued before the first is awaited.
#pragma once

#include "tensord/kernels/elements/convert.h"

namespace tensord::kernels {

// Whether `C` can be loaded from `T` by the routines here. Leaving out the rest keeps kernels
// small.
template <typename C, typename T>
inline constexpr bool kLoadsRuns = std::is_same_v<C, double> ||
                                   (std::is_same_v<C, float>
                                        ? sizeof(T) <= 2 || std::is_same_v<T, float>
                                        : std::is_integral_v<T> || std::is_same_v<T, Bool>);

// Run r starts at the element `place(r)`.
template <typename C, int kRuns, typename Place>
__device__ __forceinline__ void LoadRuns(Elements from, const Place& place, Run<C> (&runs)[kRuns]) {
  VisitStorage(from.dtype, [&]<typename T>(T) {
    if constexpr (kLoadsRuns<C, T>) {
      Run<T> stored[kRuns];
#pragma unroll
      for (int r = 0; r < kRuns; ++r) {
        stored[r] = *reinterpret_cast<const Run<T>*>(static_cast<const T*>(from.data) + place(r));
      }
#pragma unroll
      for (int r = 0; r < kRuns; ++r) {
        runs[r] = MakeRun([&](int i) { return Widen<C>(stored[r][i]); });
      }
    }
  });
}

// The same at any alignment: element i of run r is at `place(r, i)`.
template <typename C, int kRuns, typename Place>
__device__ __forceinline__ void LoadScattered(Elements from, const Place& place,
                                              Run<C> (&runs)[kRuns]) {
  VisitStorage(from.dtype, [&]<typename T>(T) {
    if constexpr (kLoadsRuns<C, T>) {
#pragma unroll
      for (int r = 0; r < kRuns; ++r) {
        runs[r] =
            MakeRun([&](int i) { return Widen<C>(static_cast<const T*>(from.data)[place(r, i)]); });
      }
    }
  });
}

template <typename C, int kRuns, typename Place>
__device__ __forceinline__ void StoreRuns(const Run<C> (&runs)[kRuns], Elements to,
                                          const Place& place) {
  VisitStorage(to.dtype, [&]<typename T>(T) {
#pragma unroll
    for (int r = 0; r < kRuns; ++r) {
      *reinterpret_cast<Run<T>*>(static_cast<T*>(to.data) + place(r)) =
          MakeRun([&](int i) { return Narrow<T>(runs[r][i]); });
    }
  });
}

}  // namespace tensord::kernels
