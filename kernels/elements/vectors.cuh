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

// Stores a vector in global memory with as few instructions as possible. The compiler may split a
// plain assignment into one store for each element, but it cannot split these.
template <typename T>
__device__ __forceinline__ void StoreWhole(const Vec4<T>& vector, T* to) {
  using Word = std::conditional_t<sizeof(T) == 1, uint32_t,
                                  std::conditional_t<sizeof(T) == 2, uint2, uint4>>;
  Word words[sizeof(vector) / sizeof(Word)];
  memcpy(words, &vector, sizeof(vector));
#pragma unroll
  for (int i = 0; i < sizeof(vector) / sizeof(Word); ++i)
    __stwb(reinterpret_cast<Word*>(to) + i, words[i]);
}

// `F` is the function object that made them, if it limits their types.
template <typename F = void, typename C, int kVectors, typename Place>
__device__ __forceinline__ void StoreVectors(const Vec4<C> (&vectors)[kVectors], Elements to,
                                             const Place& place) {
  VisitStorage(to.dtype, [&]<typename T>(T) {
    if constexpr (CanWrite<F, T>()) {
#pragma unroll
      for (int r = 0; r < kVectors; ++r) {
        StoreWhole(MakeVec4([&](int i) { return Narrow<T>(vectors[r][i]); }),
                   static_cast<T*>(to.data) + place(r));
      }
    }
  });
}

}  // namespace tensord::kernels
