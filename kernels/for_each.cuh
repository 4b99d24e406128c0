#pragma once

#include "tensord/kernels/launch.cuh"

namespace tensord::kernels {

template <typename Body>
__global__ void ForEachKernel(int64_t count, const __grid_constant__ Body body) {
  TakeTurn();
  const int64_t stride = int64_t{gridDim.x} * blockDim.x;
  for (int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x; i < count; i += stride) body(i);
}

template <typename Body>
absl::Status ForEachCuda(Context& context, int64_t count, const Body& body) {
  constexpr int kThreads = 256;
  const auto blocks = static_cast<unsigned>(Clamp<int64_t>(CeilDiv(count, kThreads), 1, 1 << 20));
  return LaunchEarly<ForEachKernel<Body>>(context, blocks, kThreads, count, body);
}

#define TD_INSTANTIATE_FOR_EACH(Body) \
  template absl::Status ForEachCuda(Context&, int64_t, const Body&)

}  // namespace tensord::kernels
