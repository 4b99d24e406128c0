#pragma once

#include "tensord/kernels/elements/stage.cuh"
#include "tensord/kernels/elements/vectors.cuh"
#include "tensord/kernels/launch.cuh"

namespace tensord::kernels {

inline constexpr int kMapThreads = 256;
inline constexpr int kMapWarps = kMapThreads / kWarp;

// Stores a vector that may cross the tensor's end. Inlining it would multiply each kernel's size.
template <typename C>
__device__ __noinline__ void StorePart(Vec4<C> vector, Elements out, int64_t first, int64_t end) {
  VisitStorage(out.dtype, [&]<typename T>(T) {
#pragma unroll
    for (int i = 0; i < kVecSize; ++i) {
      if (first + i < end) static_cast<T*>(out.data)[first + i] = Narrow<T>(vector[i]);
    }
  });
}

// Each warp first copies its tile of the inputs to shared memory. That keeps the same number of
// bytes in flight for every type, without holding them in registers.
template <typename F, typename C = typename F::Compute>
__global__ void __launch_bounds__(kMapThreads, sizeof(C) * F::kInputs > 12 ? 3 : 4)
    MapKernel(const __grid_constant__ MapPlan<C> plan, const __grid_constant__ F function, int tile,
              int64_t first) {
  extern __shared__ CopyUnit stages[];
  constexpr int kVectors = std::is_same_v<C, int64_t> && F::kInputs > 2 ? 1 : 2;
  const int64_t count = plan.walk.count;
  const int64_t start = first + (int64_t{blockIdx.x} * kMapWarps + WarpIndex()) * tile;
  if (start >= count) return;
  const int size = Min<int64_t>(count - start, tile);
  const auto stage_of = [&](int input) {
    return stages + (input * kMapWarps + WarpIndex()) * kTileUnits;
  };
  if constexpr (F::kInputs > 0) {
    const int padded = (size + kVectors * kWarpElements - 1) & -(kVectors * kWarpElements);
#pragma unroll 1
    for (int input = 0; input < F::kInputs; ++input)
      Stage(plan, input, start, padded, stage_of(input));
    __pipeline_commit();
    __pipeline_wait_prior(0);
    __syncwarp();
  }

#pragma unroll 1
  for (int own = Lane() * kVecSize; own < size; own += kVectors * kWarpElements) {
    const auto within = [&](int r) { return own + r * kWarpElements; };
    const auto place = [&](int r) { return start + own + r * kWarpElements; };
    Vec4<C> vectors[F::kInputs > 0 ? F::kInputs : 1][kVectors];
#pragma unroll
    for (int input = 0; input < F::kInputs; ++input) {
      const auto& from = plan.inputs[input];
      if (from.elements.data == nullptr) {
#pragma unroll
        for (Vec4<C>& vector : vectors[input]) vector = MakeVec4([&](int) { return from.number; });
      } else {
        LoadVectors({stage_of(input), from.elements.dtype}, within, vectors[input]);
      }
    }
#pragma unroll
    for (int r = 0; r < kVectors; ++r) {
      Vec4<C> inputs[Walk::kMaxTensors];
#pragma unroll
      for (int input = 0; input < F::kInputs; ++input) inputs[input] = vectors[input][r];
      if (within(r) < size) vectors[0][r] = function(place(r), inputs);
    }
    if (plan.out.data == nullptr) continue;
    if (within(kVectors - 1) + kVecSize <= size) {
      StoreVectors<F>(vectors[0], plan.out, place);
      continue;
    }
#pragma unroll
    for (int r = 0; r < kVectors; ++r) {
      if (within(r) < size) StorePart(vectors[0][r], plan.out, place(r), count);
    }
  }
}

template <typename F>
absl::Status MapCuda(Context& context, const MapPlan<typename F::Compute>& plan, const F& function,
                     int64_t cost) {
  int widest = 1;
  int stages = 0;
  for (int input = 0; input < F::kInputs; ++input) {
    if (plan.inputs[input].elements.data == nullptr) continue;
    widest = Max(widest, BlockBytes(plan.inputs[input].elements.dtype));
    stages = input + 1;
  }
  // A small tensor is spread over more warps.
  int tile = plan.walk.count < 1 << 20 ? 2 * kWarpElements : kTileBytes / widest;
  // Costly work gets small tiles too, since other requests' kernels start only as blocks finish.
  if (F::kInputs == 0 && cost >= 1024) tile = kWarpElements;
  const int64_t per_block = kMapWarps * tile;
  const int64_t step = RoundUp(CeilDiv(kCostOfGpuPhase, Max<int64_t>(cost, 1)), per_block);
  for (int64_t first = 0; first < plan.walk.count; first += step) {
    if (first > 0) TD_RETURN_IF_ERROR(context.FinishPhase());
    const int64_t blocks = CeilDiv(Min(step, plan.walk.count - first), per_block);
    TD_RETURN_IF_ERROR(Launch(context, MapKernel<F>,
                              {blocks, kMapThreads, stages * kMapWarps * kTileBytes}, plan,
                              function, tile, first));
  }
  return absl::OkStatus();
}

#define TD_INSTANTIATE_MAP(F) \
  template absl::Status MapCuda(Context&, const MapPlan<F::Compute>&, const F&, int64_t)
#define TD_INSTANTIATE_MAP_FOR_FLOATS(F) \
  TD_INSTANTIATE_MAP(F<float>);          \
  TD_INSTANTIATE_MAP(F<double>)
#define TD_INSTANTIATE_MAP_FOR_ALL(F) \
  TD_INSTANTIATE_MAP_FOR_FLOATS(F);   \
  TD_INSTANTIATE_MAP(F<int64_t>)

}  // namespace tensord::kernels
