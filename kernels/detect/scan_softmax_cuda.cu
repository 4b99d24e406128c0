// The scan of heads that store a row of logits per anchor. They have few anchors and much
// arithmetic for each, so a warp takes one.
#include "tensord/kernels/detect/head_scanner.h"
#include "tensord/kernels/detect/scan_sample.cuh"
#include "tensord/kernels/suppress/scan.cuh"

namespace tensord::kernels {
namespace {

constexpr int kSoftmaxWarps = 8;

// The same as decoder.Open(), to the bit: the terms are added in the same order.
template <typename Decoder>
__device__ Row OpenTogether(const Decoder& decoder, int image, int32_t anchor) {
  const int32_t logits = decoder.logits();
  Row row = {.first = decoder.Flat(image, anchor) * logits, .largest = -kInfinity, .sum = 0};
  for (int32_t i = Lane(); i < logits; i += kWarp) {
    row.largest = Max(row.largest, decoder.Value(row, i));
  }
  row.largest = WarpMax(row.largest);
  for (int32_t i = Lane(); i - Lane() < logits; i += kWarp) {
    const float term = i < logits ? Exp(decoder.Value(row, i) - row.largest) : 0;
#pragma unroll
    for (int lane = 0; lane < kWarp; ++lane) row.sum += __shfl_sync(kAllLanes, term, lane);
  }
  return row;
}

template <typename Decoder>
__global__ void __launch_bounds__(kSoftmaxWarps* kWarp,
                                  std::is_same_v<Decoder, DetrDecoder> ? 8 : 4)
    SoftmaxKernel(const __grid_constant__ Candidates candidates,
                  const __grid_constant__ HeadScanner<Decoder> scanner) {
  LetNextKernelStart();
  if (SampleInLastBlock(candidates, scanner)) return;
  const Decoder& decoder = scanner.decoder;
  const int image = blockIdx.y;
  const int32_t anchor = blockIdx.x * kSoftmaxWarps + WarpIndex();
  if (anchor >= candidates.anchors) return;
  const Row row = OpenTogether(decoder, image, anchor);
  CudaSink sink = {candidates, image};
  int32_t label = Decoder::kFirstClass + Lane();
  int32_t end = decoder.classes;
  if (!candidates.multi_label) {
    Key best = 0;
    for (; label < end; label += kWarp) best = Max(best, MakeKey(decoder.Value(row, label), label));
    best = WarpMax(best);
    if (best == 0 || Lane() != 0) return;
    label = KeyIndex(best);
    end = label + 1;
  }
  for (; label < end; label += kWarp) {
    const float score = decoder.Score(row, label);
    if (!(score < scanner.min_score.common)) {
      scanner.Offer(candidates, image, anchor, label, score, sink);
    }
  }
}

}  // namespace

template <typename Decoder>
absl::Status ScanSoftmaxCuda(Context& context, const Candidates& candidates,
                             const HeadScanner<Decoder>& scanner) {
  if (candidates.anchors == 0) return absl::OkStatus();
  const dim3 blocks = BlocksWithSample(CeilDiv(candidates.anchors, kSoftmaxWarps), candidates);
  return Launch(context, SoftmaxKernel<Decoder>, {blocks, kSoftmaxWarps * kWarp}, candidates,
                scanner);
}

template absl::Status ScanSoftmaxCuda(Context&, const Candidates&, const HeadScanner<RcnnDecoder>&);
template absl::Status ScanSoftmaxCuda(Context&, const Candidates&, const HeadScanner<DetrDecoder>&);

}  // namespace tensord::kernels
