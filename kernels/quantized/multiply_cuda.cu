// Each thread keeps one slice of the row in its registers, and multiplies it with that slice of
// many columns' weights. Blocks of weights are only 2-byte aligned, so they come through shared
// memory, in wide asynchronous copies that run a few stages ahead.
#include <cuda_pipeline.h>

#include "tensord/kernels/elements/vectors.cuh"
#include "tensord/kernels/launch.cuh"
#include "tensord/kernels/quantized/digit_slice.cuh"
#include "tensord/kernels/warp.cuh"

namespace tensord::kernels {
namespace {

constexpr int kProductThreads = 128;
constexpr int kProductWarps = kProductThreads / kWarp;
constexpr int kSpan = kProductThreads * kSlice;  // Of the depth, at a time.
constexpr int kStages = 3;
// The stages requested before the row is loaded. With more, the row would wait behind them.
constexpr int kEarlyStages = 1;
constexpr int kMostColumns = 32;
constexpr int kCopyBytes = 16;

// Adds each value over the warp. Lane l gets the total of value l * kCount / kWarp.
template <int kCount>
__device__ float WarpSums(const float (&values)[kCount], int distance = kWarp / 2) {
  if constexpr (kCount == 1) {
    float sum = values[0];
    for (; distance > 0; distance /= 2) sum += __shfl_xor_sync(kAllLanes, sum, distance);
    return sum;
  } else {
    const bool upper = (Lane() & distance) != 0;
    float halves[kCount / 2];
#pragma unroll
    for (int i = 0; i < kCount / 2; ++i) {
      const float kept = upper ? values[kCount / 2 + i] : values[i];
      const float given = upper ? values[i] : values[kCount / 2 + i];
      halves[i] = kept + __shfl_xor_sync(kAllLanes, given, distance);
    }
    return WarpSums(halves, distance / 2);
  }
}

using ScaleTable = float[kMostColumns][kProductThreads];

// Fetches `count` scales of each column, `step` apart, as part of the pipeline's next batch. Loaded
// one stage at a time, they would each wait behind all the weights requested so far.
__device__ void RequestScales(Floats scales, int step, int columns, int count, ScaleTable& table) {
  const auto for_each = [&](const auto& fetch) {
#pragma unroll 1
    for (int group = Lane(); group < count; group += kWarp) {
#pragma unroll
      for (int first = 0; first < kMostColumns; first += kProductWarps) {
        const int column = first + WarpIndex();
        fetch(table[column][group], int64_t{Min(column, columns - 1)} * step + group);
      }
    }
  };
  if (scales.dtype == DType::kF32) {
    for_each([&](float& to, int64_t at) {
      __pipeline_memcpy_async(&to, static_cast<const float*>(scales.data) + at, sizeof(float));
    });
  } else {
    for_each([&](float& to, int64_t at) {
      to = scales.Widen(__ldg(static_cast<const uint16_t*>(scales.data) + at));
    });
  }
}

template <DType kType>
__global__ void __launch_bounds__(kProductThreads, 4)
    Multiply(const __grid_constant__ PackedProduct product, int columns_per_block) {
  constexpr int kSpanBytes = BytesOf(kType, kSpan);
  constexpr int kColumns = kSpanBytes < 3000 ? 4 : (kSpanBytes < 6000 ? 2 : 1);  // In a stage.
  constexpr int kPitch = kSpanBytes + 2 * kCopyBytes;
  __shared__ alignas(kCopyBytes) uint8_t stages[kStages][kColumns][kPitch];
  __shared__ ScaleTable scales;
  __shared__ float of_warps[kProductWarps][kMostColumns];

  const Quantized& weights = product.weights;
  const int64_t first_column = int64_t{blockIdx.x} * columns_per_block;
  const int columns = Min<int64_t>(columns_per_block, product.columns - first_column);
  const int steps = (columns + kColumns - 1) / kColumns;
  const int64_t column_bytes = BytesOf(kType, product.depth);
  float dot = 0;
  for (int64_t start = 0; start < product.depth; start += kSpan) {
    const int span = Min<int64_t>(kSpan, product.depth - start);
    const int span_bytes = BytesOf(kType, span);
    const uint8_t* origin = weights.data + first_column * column_bytes + BytesOf(kType, start);
    const auto column_at = [&](int step, int i) { return Min(step * kColumns + i, columns - 1); };
    const auto skew_of = [](const uint8_t* bytes) {
      return int(reinterpret_cast<uintptr_t>(bytes) % kCopyBytes);
    };
    // The last aligned copy may pass the tensor's end, but cannot leave its allocation.
    const auto request = [&](int step) {
      if (step < steps) {
        const int i = WarpIndex() % kColumns;
        const uint8_t* bytes = origin + column_at(step, i) * column_bytes;
        const int skew = skew_of(bytes);
        const int first = (WarpIndex() / kColumns * kWarp + Lane()) * kCopyBytes;
        uint8_t* to = &stages[step % kStages][i][first];
        const uint8_t* from = bytes - skew + first;
#pragma unroll
        for (int at = 0; at < kSpanBytes + kCopyBytes;
             at += kProductThreads / kColumns * kCopyBytes) {
          if (at < skew + span_bytes - first)
            __pipeline_memcpy_async(to + at, from + at, kCopyBytes);
        }
      }
      __pipeline_commit();
    };
    const bool active = threadIdx.x * kSlice < span;
    const int slice = active ? threadIdx.x : 0;
    const int64_t own = start + slice * kSlice;
    // A scale covers the tensor, a column, or an equal part of one.
    const auto group_of = [&](int64_t at) {
      return weights.group.Divide(first_column * product.depth + at);
    };
    const int own_group = group_of(own) - group_of(start);
    if constexpr (TakesScales(kType)) {
      RequestScales(weights.scales.From(group_of(start)), weights.group.Divide(product.depth),
                    columns, group_of(start + span - 1) - group_of(start) + 1, scales);
    }
#pragma unroll 1
    for (int step = 0; step < kEarlyStages; ++step) request(step);

    Vec4<float> x[kSliceVectors];
    LoadVectors(
        product.rows, [&](int r) { return blockIdx.y * product.depth + own + r * kVecSize; }, x);
#pragma unroll 1
    for (int step = kEarlyStages; step < kStages - 1; ++step) request(step);
    const std::conditional_t<kType == DType::kI16, FloatSlice<kType>, DigitSlice<kType>> input(x);

    for (int step = 0; step < steps; ++step) {
      __pipeline_wait_prior(kStages - 2);
      __syncthreads();
      request(step + kStages - 1);
      float dots[kColumns];
#pragma unroll
      for (int i = 0; i < kColumns; ++i) {
        const int skew = TakesScales(kType) || kType == DType::kQ4_K
                             ? 0
                             : skew_of(origin + column_at(step, i) * column_bytes);
        float own_dot = DotSlice<kType>(&stages[step % kStages][i][skew], slice, input);
        if constexpr (TakesScales(kType)) own_dot *= scales[step * kColumns + i][own_group];
        dots[i] = active ? own_dot : 0;
      }
      const float sum = WarpSums(dots);
      if (Lane() % (kWarp / kColumns) == 0)
        of_warps[WarpIndex()][step * kColumns + Lane() / (kWarp / kColumns)] = sum;
    }
    __syncthreads();
    for (int warp = 0; warp < kProductWarps && threadIdx.x < columns; ++warp)
      dot += of_warps[warp][threadIdx.x];
  }
  if (threadIdx.x < columns)
    FinishProduct(product, blockIdx.y * product.columns + first_column + threadIdx.x, dot);
}

}  // namespace

absl::Status MultiplyPackedCuda(Context& context, const PackedProduct& product) {
  // About as many blocks as a large GPU runs at once, so that each loads its row only once.
  constexpr int kBlocks = 512;
  const int columns_per_block =
      Min<int64_t>(RoundUp(CeilDiv(product.columns, kBlocks), 4), kMostColumns);
  const dim3 blocks(CeilDiv(product.columns, columns_per_block), product.row_count);
  return VisitQuantized(product.weights.dtype, [&](auto type) {
    return Launch(context, Multiply<decltype(type)::value>, {blocks, kProductThreads}, product,
                  columns_per_block);
  });
}

}  // namespace tensord::kernels
