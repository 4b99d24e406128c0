#pragma once

#include "tensord/kernels/cuda_status.h"
#include "tensord/kernels/elements/map.h"
#include "tensord/kernels/elements/runs.cuh"

namespace tensord::kernels {

inline constexpr int kMapThreads = 256;
inline constexpr int kMapStride = kMapThreads * kRun;
// 64 bytes of each input in flight per thread, which is what saturates the memory.
template <typename C>
inline constexpr int kMapRuns = 64 / sizeof(Run<C>);

// These two serve broadcast inputs, which are mostly in the cache, and the end of a tensor. Inlined
// for every run they would multiply the size of each kernel.
template <typename C>
__device__ __noinline__ Run<C> GatherRun(const MapPlan<C>& plan, int input, int64_t first) {
  const Walk& walk = plan.walk;
  Run<int64_t> places;
  if (walk.RestOfLine(first) >= kRun) {
    const int64_t start = walk.Offset(input, first);
    places = MakeRun([&](int i) { return start + i * walk.strides[input][0]; });
  } else {
    places = MakeRun([&](int i) { return walk.Offset(input, Min(first + i, walk.count - 1)); });
  }
  Run<C> run[1];
  LoadScattered(
      plan.inputs[input].elements, [&](int, int i) { return places[i]; }, run);
  return run[0];
}

template <typename C>
__device__ __noinline__ void StorePart(Run<C> run, Elements out, int64_t first, int64_t end) {
  VisitStorage(out.dtype, [&]<typename T>(T) {
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      if (first + i < end) static_cast<T*>(out.data)[first + i] = Narrow<T>(run[i]);
    }
  });
}

template <typename F, typename C = typename F::Compute>
__global__ void __launch_bounds__(kMapThreads, F::kInputs < 2 ? 4 : 3)
    MapKernel(const __grid_constant__ MapPlan<C> plan, const __grid_constant__ F function) {
  constexpr int kRuns = kMapRuns<C>;
  const int64_t count = plan.walk.count;
  const int64_t first = int64_t{blockIdx.x} * kMapStride * kRuns + threadIdx.x * kRun;
  const auto place = [&](int r) { return first + r * kMapStride; };
  const bool whole = place(kRuns - 1) + kRun <= count;

  Run<C> runs[F::kInputs > 0 ? F::kInputs : 1][kRuns];
#pragma unroll
  for (int input = 0; input < F::kInputs; ++input) {
    const auto& own = plan.inputs[input];
    if (own.elements.data == nullptr) {
#pragma unroll
      for (int r = 0; r < kRuns; ++r) runs[input][r] = MakeRun([&](int) { return own.number; });
    } else if (own.dense && whole) {
      LoadRuns(own.elements, place, runs[input]);
    } else {
#pragma unroll
      for (int r = 0; r < kRuns; ++r) {
        if (place(r) < count) runs[input][r] = GatherRun(plan, input, place(r));
      }
    }
  }
#pragma unroll
  for (int r = 0; r < kRuns; ++r) {
    Run<C> inputs[Walk::kMaxTensors];
#pragma unroll
    for (int input = 0; input < F::kInputs; ++input) inputs[input] = runs[input][r];
    if (place(r) < count) runs[0][r] = function(place(r), inputs);
  }
  if (plan.out.data == nullptr) return;
  if (whole) return StoreRuns(runs[0], plan.out, place);
#pragma unroll
  for (int r = 0; r < kRuns; ++r) {
    if (place(r) < count) StorePart(runs[0][r], plan.out, place(r), count);
  }
}

template <typename F>
absl::Status MapCuda(Context& context, const MapPlan<typename F::Compute>& plan,
                     const F& function) {
  const auto blocks = CeilDiv(plan.walk.count, kMapStride * kMapRuns<typename F::Compute>);
  MapKernel<<<blocks, kMapThreads, 0, context.stream()>>>(plan, function);
  return LaunchStatus();
}

#define TD_INSTANTIATE_MAP(F) \
  template absl::Status MapCuda(Context&, const MapPlan<F::Compute>&, const F&)
#define TD_INSTANTIATE_MAP_FOR_FLOATS(F) \
  TD_INSTANTIATE_MAP(F<float>);          \
  TD_INSTANTIATE_MAP(F<double>)
#define TD_INSTANTIATE_MAP_FOR_ALL(F) \
  TD_INSTANTIATE_MAP_FOR_FLOATS(F);   \
  TD_INSTANTIATE_MAP(F<int64_t>)

}  // namespace tensord::kernels
