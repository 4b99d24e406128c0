#pragma once

#include "tensord/kernels/for_each.h"
#include "tensord/kernels/launch.cuh"

namespace tensord::kernels {

template <typename Body>
__global__ void ForEachKernel(int64_t begin, int64_t end, const __grid_constant__ Body body) {
  TakeTurn();
  const int64_t stride = int64_t{gridDim.x} * blockDim.x;
  for (int64_t i = begin + int64_t{blockIdx.x} * blockDim.x + threadIdx.x; i < end; i += stride) {
    body(i);
  }
}

template <typename Body>
absl::Status ForEachCuda(Context& context, int64_t count, const Body& body, int64_t cost) {
  constexpr int kThreads = 256;
  const int64_t step = CeilDiv(kCostOfGpuPhase, Max<int64_t>(cost, 1));
  for (int64_t begin = 0; begin < count; begin += step) {
    if (begin > 0) TD_RETURN_IF_ERROR(context.FinishPhase());
    const int64_t end = Min(begin + step, count);
    const auto blocks =
        static_cast<unsigned>(Min<int64_t>(CeilDiv(end - begin, kThreads), 1 << 20));
    TD_RETURN_IF_ERROR(
        LaunchEarly<ForEachKernel<Body>>(context, blocks, kThreads, begin, end, body));
  }
  return absl::OkStatus();
}

#define TD_INSTANTIATE_FOR_EACH(Body) \
  template absl::Status ForEachCuda(Context&, int64_t, const Body&, int64_t)

}  // namespace tensord::kernels
