#pragma once

#include <cstring>

#include "tensord/kernels/warp.cuh"

namespace tensord::kernels {

template <typename T>
__device__ T ShuffleXor(T value, int distance) {
  uint32_t words[sizeof(T) / 4];
  memcpy(words, &value, sizeof(T));
#pragma unroll
  for (uint32_t& word : words) word = __shfl_xor_sync(kAllLanes, word, distance);
  memcpy(&value, words, sizeof(T));
  return value;
}

// Combines the values of each `size` consecutive threads, and gives them all the result. `size` is
// a power of two, and the whole block takes part.
template <typename T, typename Combine>
__device__ T GroupReduce(T value, int size, const Combine& combine) {
  for (int distance = 1; distance < size && distance < kWarp; distance *= 2) {
    value = combine(value, ShuffleXor(value, distance));
  }
  if (size <= kWarp) return value;
  __shared__ T of_warps[kWarp];
  const int warps = size / kWarp;
  __syncthreads();
  if (Lane() == 0) of_warps[WarpIndex()] = value;
  __syncthreads();
  value = of_warps[(WarpIndex() & -warps) + (Lane() & (warps - 1))];
  for (int distance = 1; distance < warps; distance *= 2)
    value = combine(value, ShuffleXor(value, distance));
  return value;
}

}  // namespace tensord::kernels
