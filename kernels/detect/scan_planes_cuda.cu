// The scan of heads that store one row per class. A block takes 128 anchors; each of its warps
// takes every eighth class, and each lane four anchors, with ten loads in flight.
#include "tensord/kernels/detect/head_scanner.h"
#include "tensord/kernels/detect/scan_sample.cuh"
#include "tensord/kernels/suppress/scan.cuh"

namespace tensord::kernels {
namespace {

constexpr int kLaneAnchors = 4;
constexpr int kBlockAnchors = kWarp * kLaneAnchors;
constexpr int kWarps = 8;
constexpr int kLoads = 10;

using Scores = float[kLoads][kLaneAnchors];

// How a lane reads its four scores.
enum class Loads { kWideF32, kWideHalf, kNarrow };

// Reads the classes `first_label`, `first_label + kWarps` and so on. What is out of range reads as
// -infinity.
template <Loads kKind>
__device__ void Load(const YoloDecoder& decoder, int image, int32_t first_label, int32_t anchor,
                     Scores& scores) {
  const Floats& values = decoder.predictions;
  const int64_t first = decoder.Place(image, 4 + first_label, anchor);
  const int64_t stride = int64_t{kWarps} * decoder.anchors;
  const auto present = [&](int i, int j) {
    return first_label + i * kWarps < decoder.classes && anchor + j < decoder.anchors;
  };
  if constexpr (kKind == Loads::kWideHalf) {
    const uint32_t nothing = values.dtype == DType::kF16 ? 0xFC00FC00U : 0xFF80FF80U;
    uint2 packed[kLoads];
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      const auto* at = static_cast<const uint16_t*>(values.data) + first + i * stride;
      packed[i] =
          present(i, 0) ? __ldg(reinterpret_cast<const uint2*>(at)) : uint2{nothing, nothing};
    }
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      scores[i][0] = values.Widen(packed[i].x);
      scores[i][1] = values.Widen(packed[i].x >> 16);
      scores[i][2] = values.Widen(packed[i].y);
      scores[i][3] = values.Widen(packed[i].y >> 16);
    }
  } else if constexpr (kKind == Loads::kWideF32) {
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      const auto* at = static_cast<const float*>(values.data) + first + i * stride;
      const float4 four = present(i, 0) ? __ldg(reinterpret_cast<const float4*>(at))
                                        : float4{-kInfinity, -kInfinity, -kInfinity, -kInfinity};
      scores[i][0] = four.x;
      scores[i][1] = four.y;
      scores[i][2] = four.z;
      scores[i][3] = four.w;
    }
  } else {
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
#pragma unroll
      for (int j = 0; j < kLaneAnchors; ++j) {
        scores[i][j] = present(i, j) ? values[first + i * stride + j] : -kInfinity;
      }
    }
  }
}

__device__ bool AnyReaches(const Scores& scores, float min_score) {
  bool any = false;
#pragma unroll
  for (int i = 0; i < kLoads; ++i) {
#pragma unroll
    for (int j = 0; j < kLaneAnchors; ++j) any |= !(scores[i][j] < min_score);
  }
  return any;
}

template <typename Decoder, Loads kKind>
__global__ void __launch_bounds__(kWarps* kWarp)
    BestClassKernel(const __grid_constant__ Candidates candidates,
                    const __grid_constant__ HeadScanner<Decoder> scanner) {
  // A key of the score and the label, so that the largest is the best score's lowest class.
  __shared__ unsigned long long best[kBlockAnchors];
  LetNextKernelStart();
  if (SampleInLastBlock(candidates, scanner)) return;
  if (threadIdx.x < kBlockAnchors) best[threadIdx.x] = 0;
  __syncthreads();
  const int image = blockIdx.y;
  const int32_t first_anchor = blockIdx.x * kBlockAnchors;
  const float min_score = scanner.min_score.common;
  for (int32_t label = WarpIndex(); label < scanner.decoder.classes; label += kWarps * kLoads) {
    Scores scores;
    Load<kKind>(scanner.decoder, image, label, first_anchor + Lane() * kLaneAnchors, scores);
    if (!AnyReaches(scores, min_score)) continue;
#pragma unroll
    for (int j = 0; j < kLaneAnchors; ++j) {
      float score = scores[0][j];
      int load = 0;
#pragma unroll
      for (int i = 1; i < kLoads; ++i) {
        if (Outscores(scores[i][j], score)) {
          score = scores[i][j];
          load = i;
        }
      }
      if (!(score < min_score)) {
        atomicMax(&best[Lane() * kLaneAnchors + j], MakeKey(score, label + load * kWarps));
      }
    }
  }
  __syncthreads();
  const int32_t anchor = first_anchor + threadIdx.x;
  if (threadIdx.x >= kBlockAnchors || anchor >= candidates.anchors) return;
  const Key key = best[threadIdx.x];
  CudaSink sink = {candidates, image};
  if (key != 0) scanner.Offer(candidates, image, anchor, KeyIndex(key), KeyScore(key), sink);
}

template <typename Decoder, Loads kKind>
__global__ void __launch_bounds__(kWarps* kWarp, 4)
    MultiLabelKernel(const __grid_constant__ Candidates candidates,
                     const __grid_constant__ HeadScanner<Decoder> scanner) {
  LetNextKernelStart();
  if (SampleInLastBlock(candidates, scanner)) return;
  const int image = blockIdx.y;
  const int32_t anchor = blockIdx.x * kBlockAnchors + Lane() * kLaneAnchors;
  const CudaSink sink = {candidates, image};
  for (int32_t label = WarpIndex(); label < scanner.decoder.classes; label += kWarps * kLoads) {
    Scores scores;
    Load<kKind>(scanner.decoder, image, label, anchor, scores);
    if (!__any_sync(kAllLanes, AnyReaches(scores, scanner.min_score.common))) continue;

    // Bit j * kLoads + i stands for scores[i][j].
    uint64_t passed = 0;
    uint64_t invalid = 0;
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      if (label + i * kWarps >= scanner.decoder.classes) break;
#pragma unroll
      for (int j = 0; j < kLaneAnchors; ++j) {
        if (scanner.Passes(scores[i][j], label + i * kWarps)) passed |= 1ULL << (j * kLoads + i);
        if (IsNan(scores[i][j])) invalid |= 1ULL << (j * kLoads + i);
      }
    }
#pragma unroll 1
    for (int j = 0; j < kLaneAnchors; ++j) {
      const uint64_t own = ((1ULL << kLoads) - 1) << (j * kLoads);
      if (anchor + j >= candidates.anchors) passed &= ~own;
      if ((passed & own) != 0 && !scanner.decoder.Store(candidates, image, anchor + j, 0))
        invalid |= own;
    }
    if ((passed & invalid) != 0) sink.Invalid(__popcll(passed & invalid));
    passed &= ~invalid;

    const uint32_t through = WarpInclusiveSum(__popcll(passed));
    uint32_t place = 0;
    if (Lane() == kWarp - 1) place = atomicAdd(&candidates.tallies[image].candidates, through);
    place = __shfl_sync(kAllLanes, place, kWarp - 1) + through - __popcll(passed);
#pragma unroll
    for (int j = 0; j < kLaneAnchors; ++j) {
      float highest = 0;
#pragma unroll
      for (int i = 0; i < kLoads; ++i) {
        if ((passed >> (j * kLoads + i) & 1) == 0) continue;
        if (scores[i][j] < kInfinity) highest = fmaxf(highest, scores[i][j]);
        sink.Put(place++,
                 MakeKey(scores[i][j], (anchor + j) * candidates.labels + label + i * kWarps));
      }
      scanner.Check(candidates.tallies[image],
                    candidates.boxes[candidates.Slot(image, anchor + j, 0)], highest);
    }
  }
}

template <typename Decoder, Loads kKind>
auto KernelFor(bool multi_label) {
  return multi_label ? MultiLabelKernel<Decoder, kKind> : BestClassKernel<Decoder, kKind>;
}

}  // namespace

template <typename Decoder>
absl::Status ScanPlanesCuda(Context& context, const Candidates& candidates,
                            const HeadScanner<Decoder>& scanner) {
  if (candidates.anchors == 0) return absl::OkStatus();
  const Floats& values = scanner.decoder.predictions;
  const bool aligned =
      candidates.anchors % kLaneAnchors == 0 &&
      reinterpret_cast<uintptr_t>(values.data) % (kLaneAnchors * BlockBytes(values.dtype)) == 0;
  auto kernel = KernelFor<Decoder, Loads::kNarrow>(candidates.multi_label);
  if (aligned) {
    kernel = values.dtype == DType::kF32
                 ? KernelFor<Decoder, Loads::kWideF32>(candidates.multi_label)
                 : KernelFor<Decoder, Loads::kWideHalf>(candidates.multi_label);
  }
  const dim3 blocks = BlocksWithSample(CeilDiv(candidates.anchors, kBlockAnchors), candidates);
  return Launch(context, kernel, {blocks, kWarps * kWarp}, candidates, scanner);
}

template absl::Status ScanPlanesCuda(Context&, const Candidates&, const HeadScanner<YoloDecoder>&);
template absl::Status ScanPlanesCuda(Context&, const Candidates&,
                                     const HeadScanner<YoloObbDecoder>&);

}  // namespace tensord::kernels
