// Small cooperative routines for a warp or a block.
#pragma once

#include <cstdint>
#include <type_traits>

namespace tensord::kernels {

inline constexpr int kWarp = 32;
inline constexpr unsigned kAllLanes = ~0U;

__device__ inline int Lane() { return threadIdx.x % kWarp; }
__device__ inline int WarpIndex() { return threadIdx.x / kWarp; }
__device__ inline unsigned LanesBelow() { return (1U << Lane()) - 1; }

// A mask of the lowest `count` bits. `count` is clamped to the range 0 to 32.
__device__ inline uint32_t LowBits(int count) { return __funnelshift_lc(~0U, 0, max(count, 0)); }

#if __CUDA_ARCH__ >= 800
template <typename T>
constexpr bool kReducesInOneInstruction = std::is_integral_v<T> && sizeof(T) == 4;
#else
template <typename T>
constexpr bool kReducesInOneInstruction = false;
#endif

// Every lane gets the result.
template <typename T, typename Combine>
__device__ T WarpReduce(T value, Combine combine) {
  for (int distance = kWarp / 2; distance > 0; distance /= 2) {
    value = combine(value, __shfl_xor_sync(kAllLanes, value, distance));
  }
  return value;
}

// Converts a float's bits to an integer that sorts as the float does. It is its own inverse.
__device__ inline int FlipIfNegative(int bits) { return bits ^ (bits >> 31 & 0x7FFFFFFF); }

// WarpMin and WarpMax must not be given a NaN.
template <typename T>
__device__ T WarpMin(T value) {
  if constexpr (std::is_same_v<T, float>) {
    return __int_as_float(FlipIfNegative(WarpMin(FlipIfNegative(__float_as_int(value)))));
  } else if constexpr (kReducesInOneInstruction<T>) {
    return __reduce_min_sync(kAllLanes, value);
  } else {
    return WarpReduce(value, [](T a, T b) { return b < a ? b : a; });
  }
}

template <typename T>
__device__ T WarpMax(T value) {
  if constexpr (std::is_same_v<T, float>) {
    return -WarpMin(-value);
  } else if constexpr (kReducesInOneInstruction<T>) {
    return __reduce_max_sync(kAllLanes, value);
  } else {
    return WarpReduce(value, [](T a, T b) { return a < b ? b : a; });
  }
}

template <typename T>
__device__ T WarpSum(T value) {
  if constexpr (kReducesInOneInstruction<T>) {
    return __reduce_add_sync(kAllLanes, value);
  } else {
    return WarpReduce(value, [](T a, T b) { return a + b; });
  }
}

__device__ inline uint32_t WarpInclusiveSum(uint32_t value) {
  for (int distance = 1; distance < kWarp; distance *= 2) {
    const uint32_t below = __shfl_up_sync(kAllLanes, value, distance);
    if (Lane() >= distance) value += below;
  }
  return value;
}

// Lane i gets bit i of every lane's `bits`.
__device__ inline uint32_t WarpTranspose(uint32_t bits) {
  uint32_t low = 0xFFFF;
#pragma unroll
  for (int size = kWarp / 2; size > 0; size /= 2, low ^= low << size) {
    const uint32_t other = __shfl_xor_sync(kAllLanes, bits, size);
    bits = (Lane() & size) == 0 ? (bits & low) | (other & low) << size
                                : (bits & ~low) | (other & ~low) >> size;
  }
  return bits;
}

// The routines below need blocks of this size. Each has a barrier before it uses `shared`.
inline constexpr int kFullBlock = 1024;

__device__ inline uint64_t BlockMax(uint64_t value, uint64_t (&shared)[kWarp]) {
  value = WarpMax(value);
  __syncthreads();
  if (Lane() == 0) shared[WarpIndex()] = value;
  __syncthreads();
  return WarpMax(shared[Lane()]);
}

__device__ inline uint32_t BlockInclusiveSum(uint32_t value, uint32_t (&shared)[kWarp],
                                             uint32_t& total) {
  value = WarpInclusiveSum(value);
  __syncthreads();
  if (Lane() == kWarp - 1) shared[WarpIndex()] = value;
  __syncthreads();
  const uint32_t own = shared[Lane()];
  total = WarpSum(own);
  return value + WarpSum(Lane() < WarpIndex() ? own : 0);
}

// Sorts one value per thread, ascending. Threads from `count` on must hold the largest value.
// Each warp sorts its own by shuffles; then runs are merged by binary search, doubling each time.
template <typename T>
__device__ T BlockSort(T value, int count, T (&shared)[2][kFullBlock]) {
  const int thread = threadIdx.x;
  if (thread - Lane() < count) {
#pragma unroll
    for (int run = 2; run <= kWarp; run *= 2) {
#pragma unroll
      for (int distance = run / 2; distance > 0; distance /= 2) {
        const T other = __shfl_xor_sync(kAllLanes, value, distance);
        const bool takes_smaller = ((Lane() & distance) == 0) == ((Lane() & run) == 0);
        if ((other < value) == takes_smaller) value = other;
      }
    }
  }
  if (count <= kWarp) return value;
  const int size = 1 << (32 - __clz(count - 1));
  int place = thread;
  int side = 0;
  __syncthreads();
  for (int run = kWarp; run < size; run *= 2, side ^= 1) {
    if (thread < size) shared[side][place] = value;
    __syncthreads();
    if (thread >= size) continue;
    const T* sibling = shared[side] + ((place & -run) ^ run);
    const bool after_equals = (place & run) != 0;
    const auto precedes = [&](T other) { return after_equals ? other <= value : other < value; };
    int before = 0;
    for (int step = run / 2; step > 0; step /= 2) {
      if (precedes(sibling[before + step - 1])) before += step;
    }
    before += precedes(sibling[before]);
    place = (place & -(2 * run)) + (place & (run - 1)) + before;
  }
  shared[side][place] = value;
  __syncthreads();
  return shared[side][thread];
}

}  // namespace tensord::kernels
