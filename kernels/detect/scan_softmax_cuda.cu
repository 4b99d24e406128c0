// The scan of heads that store a row of logits per anchor. They have few anchors and much
// arithmetic for each, so a warp takes one.
#include "tensord/kernels/detect/head_scanner.h"
#include "tensord/kernels/detect/scan_sample.cuh"
#include "tensord/kernels/suppress/scan.cuh"

namespace tensord::kernels {
namespace {

constexpr int kSoftmaxWarps = 8;

// Asks for all of an anchor's lines at once. Each would otherwise be a wait of its own.
template <typename Decoder>
__device__ void PrefetchAnchor(const Decoder& decoder, int image, int32_t anchor) {
  const int64_t flat = decoder.Flat(image, anchor);
  constexpr int kValuesPerSector = 8;
  const int32_t logit = Min(Lane() * kValuesPerSector, decoder.logits() - 1);
  PrefetchOnGpu(decoder.predictions.From(flat * decoder.logits() + logit).data);
  if constexpr (std::is_same_v<Decoder, DetrDecoder>) {
    PrefetchOnGpu(decoder.boxes.From(4 * flat).data);
  }
}

// The same as decoder.Open(), to the bit: the terms are added in the same order.
template <typename Decoder>
__device__ Row OpenTogether(const Decoder& decoder, int image, int32_t anchor) {
  // A lane reads four terms at once from here, where a shuffle would give it one.
  __shared__ float4 terms_of_warps[kSoftmaxWarps][kWarp / 4];
  auto& terms = terms_of_warps[WarpIndex()];
  const int32_t logits = decoder.logits();
  Row row = {.first = decoder.Flat(image, anchor) * logits, .largest = -kInfinity, .sum = 0};
  for (int32_t i = Lane(); i < logits; i += kWarp) {
    row.largest = Max(row.largest, decoder.Value(row, i));
  }
  row.largest = WarpMax(row.largest);
  for (int32_t i = Lane(); i - Lane() < logits; i += kWarp) {
    reinterpret_cast<float*>(terms)[Lane()] =
        i < logits ? Exp(decoder.Value(row, i) - row.largest) : 0;
    __syncwarp();
#pragma unroll
    for (const float4 four : terms) row.sum = row.sum + four.x + four.y + four.z + four.w;
    __syncwarp();
  }
  return row;
}

template <typename Decoder>
__global__ void __launch_bounds__(kSoftmaxWarps* kWarp,
                                  BlocksThatFit(std::is_same_v<Decoder, DetrDecoder> ? 8 : 4,
                                                kSoftmaxWarps* kWarp))
    SoftmaxKernel(const __grid_constant__ Candidates candidates,
                  const __grid_constant__ HeadScanner<Decoder> scanner) {
  LetNextKernelStart();
  if (SampleInLastBlock(candidates, scanner)) return;
  const Decoder& decoder = scanner.decoder;
  const int image = blockIdx.y;
  const int32_t anchor = blockIdx.x * kSoftmaxWarps + WarpIndex();
  if (anchor >= candidates.anchors) return;
  PrefetchAnchor(decoder, image, anchor);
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
