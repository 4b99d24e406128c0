// Moves several aligned vectors per thread. The type is chosen once for them all, so that every
// load is issued before the first is awaited.
#pragma once

#include "tensord/kernels/elements/convert.h"

namespace tensord::kernels {

// Whether `C` can be loaded from `T` by the routines here. Leaving out the rest keeps kernels
// small.
template <typename C, typename T>
inline constexpr bool kLoadsVectors = std::is_same_v<C, double> ||
                                      (std::is_same_v<C, float>
                                           ? sizeof(T) <= 2 || std::is_same_v<T, float>
                                           : std::is_integral_v<T> || std::is_same_v<T, Bool>);

// Vector r starts at the element `place(r)`.
template <typename C, int kVectors, typename Place>
__device__ __forceinline__ void LoadVectors(Elements from, const Place& place,
                                            Vec4<C> (&vectors)[kVectors]) {
  VisitStorage(from.dtype, [&]<typename T>(T) {
    if constexpr (kLoadsVectors<C, T>) {
      Vec4<T> stored[kVectors];
#pragma unroll
      for (int r = 0; r < kVectors; ++r) {
        stored[r] = *reinterpret_cast<const Vec4<T>*>(static_cast<const T*>(from.data) + place(r));
      }
#pragma unroll
      for (int r = 0; r < kVectors; ++r) {
        vectors[r] = MakeVec4([&](int i) { return Widen<C>(stored[r][i]); });
      }
    }
  });
}

// The same at any alignment: element i of vector r is at `place(r, i)`.
template <typename C, int kVectors, typename Place>
__device__ __forceinline__ void LoadScattered(Elements from, const Place& place,
                                              Vec4<C> (&vectors)[kVectors]) {
  VisitStorage(from.dtype, [&]<typename T>(T) {
    if constexpr (kLoadsVectors<C, T>) {
#pragma unroll
      for (int r = 0; r < kVectors; ++r) {
        vectors[r] = MakeVec4(
            [&](int i) { return Widen<C>(static_cast<const T*>(from.data)[place(r, i)]); });
      }
    }
  });
}

// Whether the function object `F` can have an output of the storage type `T`.
template <typename F, typename T>
constexpr bool CanWrite() {
  if constexpr (requires { F::template kWrites<T>; })
    return F::template kWrites<T>;
  else
    return true;
}

// `F` is the function object that made them, if it limits their types.
template <typename F = void, typename C, int kVectors, typename Place>
__device__ __forceinline__ void StoreVectors(const Vec4<C> (&vectors)[kVectors], Elements to,
                                             const Place& place) {
  VisitStorage(to.dtype, [&]<typename T>(T) {
    if constexpr (CanWrite<F, T>()) {
#pragma unroll
      for (int r = 0; r < kVectors; ++r) {
        *reinterpret_cast<Vec4<T>*>(static_cast<T*>(to.data) + place(r)) =
            MakeVec4([&](int i) { return Narrow<T>(vectors[r][i]); });
      }
    }
  });
}

}  // namespace tensord::kernels
