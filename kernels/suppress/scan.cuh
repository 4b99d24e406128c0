#pragma once

#include "tensord/kernels/launch.cuh"
#include "tensord/kernels/suppress/candidates.h"
#include "tensord/kernels/warp.cuh"

namespace tensord::kernels {

// All the threads of a warp must be on the same image.
struct CudaSink {
  const Candidates& candidates;
  int image;

  __device__ void Add(Key key) const {
    const unsigned adding = __activemask();
    const int leader = __ffs(adding) - 1;
    uint32_t first = 0;
    if (Lane() == leader) first = atomicAdd(&candidates.tallies[image].candidates, __popc(adding));
    Put(__shfl_sync(adding, first, leader) + __popc(adding & LanesBelow()), key);
  }

  __device__ void Put(uint32_t place, Key key) const {
    if (place < static_cast<uint32_t>(candidates.capacity)) candidates.KeysOf(image)[place] = key;
  }

  __device__ void Invalid(uint32_t count = 1) const {
    atomicAdd(&candidates.tallies[image].invalid, count);
  }
};

inline constexpr int kScanThreads = 128;

template <typename Scanner>
__global__ void __launch_bounds__(kScanThreads)
    ScanKernel(const __grid_constant__ Candidates candidates,
               const __grid_constant__ Scanner scanner) {
  LetNextKernelStart();
  const int image = blockIdx.y;
  const int32_t item = blockIdx.x * kScanThreads + threadIdx.x;
  CudaSink sink = {candidates, image};
  if (item < candidates.anchors) scanner(candidates, image, item, sink);
}

template <typename Scanner>
absl::Status RunScannerCuda(Context& context, const Candidates& candidates,
                            const Scanner& scanner) {
  if (candidates.anchors == 0) return absl::OkStatus();
  const dim3 blocks(CeilDiv(candidates.anchors, kScanThreads), candidates.images);
  return Launch(context, ScanKernel<Scanner>, {blocks, kScanThreads}, candidates, scanner);
}

#define TD_INSTANTIATE_SCANNER(Scanner) \
  template absl::Status RunScannerCuda(Context&, const Candidates&, const Scanner&)

}  // namespace tensord::kernels
