// SqueezeDet has no score threshold, but keeps only its best few candidates. A block estimates its
// anchors' scores cheaply, and fully scans only those that may be among the best or be invalid.
#include "tensord/kernels/detect/head_scanner.h"
#include "tensord/kernels/suppress/scan.cuh"

namespace tensord::kernels {
namespace {

constexpr int kMaxThreadItems = 8;
constexpr int kBlocksToFillGpu = 128;
// With fewer anchors, a thread for each finishes sooner.
constexpr int kLeastAnchors = 1 << 16;

// If an anchor's absolute values sum to less than kOrdinaryValue, it is a valid candidate and its
// box lies within kOrdinaryEdge of the origin.
constexpr float kOrdinaryValue = 1e4F;
constexpr float kOrdinaryEdge = 1e9F;

// The histogram has one bin per thread, best first, with 32 bins per halving of the score. An
// estimate is off by far less than a bin. The last bin takes all lower scores.
constexpr int kLastBin = kFullBlock - 1;
constexpr int kUnknown = -1;

__device__ int EstimateBin(const SqueezeDetDecoder& head, int image, int32_t item) {
  const int32_t shape = item / head.cells;
  const int32_t cell = item - shape * head.cells;
  const Floats values = head.predictions.From(head.Flat(image, 0) * (head.classes + 5) + cell);
  const auto channel = [&](int64_t index) { return index * head.cells; };
  const float confidence = values[channel(head.shapes * head.classes + shape)];
  const Quad delta =
      QuadAt(values, channel(head.shapes * (head.classes + 1) + 4 * shape), head.cells);
  const Quad prior = QuadAt(head.priors, int64_t{cell * head.shapes + shape} * 4);
  float magnitude = 0;
  float largest = -kOrdinaryValue;
  float sum = 0;
  constexpr int kLoads = 4;
  for (int32_t first = 0; first < head.classes; first += kLoads) {
    float logits[kLoads];
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      logits[i] = values[channel(shape * head.classes + Min(first + i, head.classes - 1))];
    }
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      const float ratio = __expf(-fabsf(logits[i] - largest));
      if (first + i < head.classes) sum = logits[i] > largest ? fmaf(sum, ratio, 1) : sum + ratio;
      largest = fmaxf(largest, logits[i]);
      magnitude += fabsf(logits[i]);
    }
  }
  const auto total = [](const Quad& q) {
    return fabsf(q.a) + fabsf(q.b) + fabsf(q.c) + fabsf(q.d);
  };
  if (!(magnitude + fabsf(confidence) + total(delta) + total(prior) < kOrdinaryValue))
    return kUnknown;
  return fminf(32 * __log2f(sum * (1 + __expf(-confidence))), kLastBin);
}

__global__ void __launch_bounds__(kFullBlock)
    ScanBestKernel(const __grid_constant__ Candidates candidates,
                   const __grid_constant__ HeadScanner<SqueezeDetDecoder> scanner, uint32_t wanted,
                   int block_items) {
  __shared__ int16_t bins[kMaxThreadItems * kFullBlock];
  __shared__ uint16_t chosen[kMaxThreadItems * kFullBlock];
  __shared__ uint32_t filled[kFullBlock], partials[kWarp], chosen_count;
  LetNextKernelStart();
  filled[threadIdx.x] = 0;
  if (threadIdx.x == 0) chosen_count = 0;
  __syncthreads();
  const int image = blockIdx.y;
  const int32_t first = blockIdx.x * block_items;
  const int items = Min(block_items, candidates.anchors - first);
  for (int i = threadIdx.x; i < items; i += kFullBlock) {
    bins[i] = EstimateBin(scanner.decoder, image, first + i);
    if (bins[i] != kUnknown) atomicAdd(&filled[bins[i]], 1);
  }
  __syncthreads();

  uint32_t total;
  const uint32_t through = BlockInclusiveSum(filled[threadIdx.x], partials, total);
  const bool maps_finitely = IsFinite(scanner.decoder.maps[image](
      Box{-kOrdinaryEdge, -kOrdinaryEdge, kOrdinaryEdge, kOrdinaryEdge}));
  // Keep at least one candidate beyond the cap, so that truncation is reported, and one extra bin
  // for the estimates' error.
  const int last_bin = __syncthreads_count(through <= wanted || !maps_finitely) + 1;
  for (int i = threadIdx.x; i < items; i += kFullBlock) {
    if (bins[i] <= last_bin) chosen[atomicAdd(&chosen_count, 1)] = i;
  }
  __syncthreads();
  CudaSink sink = {candidates, image};
  for (uint32_t i = threadIdx.x; i < chosen_count; i += kFullBlock) {
    scanner(candidates, image, first + chosen[i], sink);
  }
}

}  // namespace

absl::Status ScanSqueezeDetCuda(Context& context, const Candidates& candidates,
                                const HeadScanner<SqueezeDetDecoder>& scanner,
                                int32_t max_candidates) {
  // Per-class thresholds could reject the best-scoring anchors, so they need the full scan.
  if (max_candidates > kFullBlock / 2 || scanner.min_score.table != nullptr ||
      candidates.images * candidates.anchors < kLeastAnchors) {
    return RunScannerCuda(context, candidates, scanner);
  }
  const int64_t parts = Clamp<int64_t>(kBlocksToFillGpu / candidates.images,
                                       CeilDiv(candidates.anchors, kMaxThreadItems * kFullBlock),
                                       CeilDiv(candidates.anchors, kFullBlock));
  return Launch(context, ScanBestKernel, {dim3(parts, candidates.images), kFullBlock}, candidates,
                scanner, max_candidates, CeilDiv(candidates.anchors, parts));
}

TD_INSTANTIATE_SCANNER(HeadScanner<SqueezeDetDecoder>);

}  // namespace tensord::kernels
