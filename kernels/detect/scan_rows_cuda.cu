// The scans with a thread per anchor.
#include "tensord/kernels/detect/head_scanner.h"
#include "tensord/kernels/detect/scan_sample.cuh"
#include "tensord/kernels/suppress/scan.cuh"

namespace tensord::kernels {
namespace {

// The block first reads its anchors' rows as one contiguous range, and marks those worth a thread.
// That reading is most of the work and needs many loads in flight, so the bounds keep the rest of
// the kernel from taking so many registers that fewer blocks fit.
__global__ void __launch_bounds__(kScanThreads, BlocksThatFit(12, kScanThreads))
    ScanRowsKernel(const __grid_constant__ Candidates candidates,
                   const __grid_constant__ HeadScanner<SsdDecoder> scanner) {
  __shared__ uint32_t marked[kScanThreads / kWarp];
  LetNextKernelStart();
  if (SampleInLastBlock(candidates, scanner)) return;
  if (Lane() == 0) marked[WarpIndex()] = 0;
  __syncthreads();
  const SsdDecoder& decoder = scanner.decoder;
  const int image = blockIdx.y;
  const int32_t first_anchor = blockIdx.x * kScanThreads;
  const int rows = Min(kScanThreads, candidates.anchors - first_anchor);
  const uint32_t width = 4 + decoder.classes;
  const uint32_t count = rows * width;
  const int64_t first = decoder.Flat(image, first_anchor) * width;
  constexpr int kLoads = 12;
  for (uint32_t start = threadIdx.x; start < count; start += kLoads * kScanThreads) {
    float values[kLoads];
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      values[i] = decoder.predictions[first + Min(start + i * kScanThreads, count - 1)];
    }
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      if (values[i] < scanner.min_score.common) continue;
      const uint32_t place = Min(start + i * kScanThreads, count - 1);
      const uint32_t row = place / width;
      if (place - row * width >= 4 + SsdDecoder::kFirstClass) {
        atomicOr(&marked[row / kWarp], 1U << row % kWarp);
      }
    }
  }
  __syncthreads();
  CudaSink sink = {candidates, image};
  if ((marked[WarpIndex()] >> Lane() & 1) != 0) {
    scanner(candidates, image, first_anchor + threadIdx.x, sink);
  }
}

template <typename Decoder>
__global__ void __launch_bounds__(kScanThreads)
    EachAnchorKernel(const __grid_constant__ Candidates candidates,
                     const __grid_constant__ HeadScanner<Decoder> scanner) {
  LetNextKernelStart();
  if (SampleInLastBlock(candidates, scanner)) return;
  const int image = blockIdx.y;
  const int32_t anchor = blockIdx.x * kScanThreads + threadIdx.x;
  CudaSink sink = {candidates, image};
  if (anchor < candidates.anchors) scanner(candidates, image, anchor, sink);
}

}  // namespace

absl::Status ScanRowsCuda(Context& context, const Candidates& candidates,
                          const HeadScanner<SsdDecoder>& scanner) {
  if (candidates.anchors == 0) return absl::OkStatus();
  const dim3 blocks = BlocksWithSample(CeilDiv(candidates.anchors, kScanThreads), candidates);
  return Launch(context, ScanRowsKernel, {blocks, kScanThreads}, candidates, scanner);
}

template <typename Decoder>
absl::Status ScanEachAnchorCuda(Context& context, const Candidates& candidates,
                                const HeadScanner<Decoder>& scanner) {
  if (candidates.anchors == 0) return absl::OkStatus();
  const dim3 blocks = BlocksWithSample(CeilDiv(candidates.anchors, kScanThreads), candidates);
  return Launch(context, EachAnchorKernel<Decoder>, {blocks, kScanThreads}, candidates, scanner);
}

template absl::Status ScanEachAnchorCuda(Context&, const Candidates&,
                                         const HeadScanner<YoloDecoder>&);
template absl::Status ScanEachAnchorCuda(Context&, const Candidates&,
                                         const HeadScanner<YoloObbDecoder>&);
template absl::Status ScanEachAnchorCuda(Context&, const Candidates&,
                                         const HeadScanner<Yolov5Decoder>&);

}  // namespace tensord::kernels
