// Reduces lines that are too short to share out. A block copies many to shared memory, and each
// thread takes whole ones.
#pragma once

#include <cuda_pipeline.h>

#include "tensord/kernels/elements/vectors.cuh"
#include "tensord/kernels/launch.cuh"
#include "tensord/kernels/reduce/passes.h"
#include "tensord/kernels/warp.cuh"

namespace tensord::kernels {

inline constexpr int kShortLineThreads = 256;
inline constexpr int kLongestShortLineBytes = 128;
inline constexpr int kMostStretch = 4;

inline bool HasShortLines(const ReducePlan& plan) {
  const Lines& lines = plan.lines;
  // FirstPass is slow if the length is not a multiple of kVecSize, so accept longer lines then,
  // with fewer threads per block.
  const int stretch = lines.length % kVecSize != 0 && lines.outer >= 1 << 14 ? kMostStretch : 1;
  return lines.inner == 1 &&
         BytesOf(plan.input.dtype, lines.length) <= kLongestShortLineBytes * stretch;
}

template <typename Reducer>
__global__ void __launch_bounds__(kShortLineThreads)
    ShortLines(Elements input, int64_t count, int length, int per_block,
               const __grid_constant__ Reducer reducer) {
  using C = typename Reducer::Compute;
  extern __shared__ Vec4<uint32_t> staged[];
  const int64_t first = int64_t{blockIdx.x} * per_block;
  const int lines = Min<int64_t>(count - first, per_block);
  const auto* units = static_cast<const Vec4<uint32_t>*>(input.From(first * length).data);
  // The last aligned copy may pass the tensor's end, but cannot leave its allocation.
  const int bytes = lines * length * BlockBytes(input.dtype);
#pragma unroll 1
  for (int unit = threadIdx.x; unit * 16 < bytes; unit += blockDim.x) {
    __pipeline_memcpy_async(staged + unit, units + unit, 16);
  }
  __pipeline_commit();
  __pipeline_wait_prior(0);
  __syncthreads();

  // Lines of even length would cause bank conflicts, so each lane starts at a different position.
  const int start = length % 2 == 0 ? Lane() * length / kWarp : 0;
#pragma unroll 1
  for (int line = threadIdx.x; line < lines; line += blockDim.x) {
    typename Reducer::Total total = reducer.Start();
    VisitStorage(input.dtype, [&]<typename T>(T) {
      if constexpr (kLoadsVectors<C, T>) {
        const T* values = reinterpret_cast<const T*>(staged) + line * length;
        int position = start;
#pragma unroll 1
        do {
          total = reducer.Combine(total, reducer.Lift(Widen<C>(values[position]), position));
          position = position + 1 < length ? position + 1 : 0;
        } while (position != start);
      }
    });
    reducer.Finish(first + line, total);
  }
}

template <typename Reducer>
absl::Status ReduceShortLines(Context& context, const ReducePlan& plan, const Reducer& reducer) {
  const int length = static_cast<int>(plan.lines.length);
  const int line_bytes = length * BlockBytes(plan.input.dtype);
  const int each = plan.lines.outer < 1 << 18 ? 1 : Max(64 / line_bytes, 1);
  const int threads = kShortLineThreads / (line_bytes > kLongestShortLineBytes ? kMostStretch : 1);
  const int per_block = each * threads;
  return Launch(context, ShortLines<Reducer>,
                {CeilDiv(plan.lines.outer, per_block), threads, per_block * line_bytes}, plan.input,
                plan.lines.outer, length, per_block, reducer);
}

}  // namespace tensord::kernels
