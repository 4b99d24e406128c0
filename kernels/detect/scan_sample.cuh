// A scan on the GPU has one more block for each image, which samples it while the others scan.
#pragma once

#include "tensord/kernels/detect/mismatch.h"
#include "tensord/kernels/warp.cuh"

namespace tensord::kernels {

static_assert(Expectations::kSampledAnchors == kWarp);

inline dim3 BlocksWithSample(int64_t blocks, const Candidates& candidates) {
  return dim3(blocks + 1, candidates.images);
}

// Returns true in the extra block, after taking the sample.
template <typename Scanner>
__device__ bool SampleInLastBlock(const Candidates& candidates, const Scanner& scanner) {
  if (blockIdx.x + 1 < gridDim.x) return false;
  if (WarpIndex() > 0 || scanner.expected.sampled == 0) return true;
  const uint32_t own =
      scanner.Sample(blockIdx.y, Expectations::SampledAnchor(Lane(), candidates.anchors));
  for (uint32_t oddity = kNoProbabilities; oddity <= kNoBackground; oddity *= 2) {
    const int count = __popc(__ballot_sync(kAllLanes, (own & oddity) != 0));
    if (count >= Expectations::kMostOfSample && Lane() == 0)
      Expectations::Note(candidates.tallies[blockIdx.y], oddity);
  }
  return true;
}

}  // namespace tensord::kernels
