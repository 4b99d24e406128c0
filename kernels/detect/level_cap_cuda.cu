// One block per image. A radix select, from the top byte down, finds each level's lowest surviving
// key. The block then moves the surviving keys to the front.
#include "tensord/kernels/detect/level_cap.h"
#include "tensord/kernels/launch.cuh"
#include "tensord/kernels/warp.cuh"

namespace tensord::kernels {
namespace {

constexpr int kKeyDigits = 256;

struct LevelSearch {
  // A histogram of the next byte, over keys with the same prefix as `least`.
  uint32_t counts[kKeyDigits];
  Key least;
  uint32_t wanted;  // How many of those keys survive. It is 0 once `least` is known.
};

// Called by one warp. Chooses the byte of `least` at `shift` from the histogram, and clears it.
__device__ void NarrowSearch(LevelSearch& search, int shift) {
  constexpr int kEach = kKeyDigits / kWarp;
  const int top = kKeyDigits - 1 - Lane() * kEach;
  const uint32_t wanted = search.wanted;
  uint32_t own = 0;
  for (int i = 0; i < kEach; ++i) own += search.counts[top - i];
  const uint32_t through = WarpInclusiveSum(own);
  uint32_t above = through - own;
  if (Lane() == kWarp - 1 && through <= wanted) search.wanted = 0;
  const bool cuts = __shfl_sync(kAllLanes, through, kWarp - 1) > wanted;
  for (int i = 0; i < kEach; ++i) {
    const uint32_t count = std::exchange(search.counts[top - i], 0);
    if (cuts && above < wanted && above + count >= wanted) {
      search.least |= Key(top - i) << shift;
      search.wanted = above + count == wanted ? 0 : wanted - above;
    }
    above += count;
  }
}

__global__ void __launch_bounds__(kFullBlock)
    CapLevelsKernel(const __grid_constant__ Candidates candidates,
                    const __grid_constant__ LevelCap cap) {
  __shared__ LevelSearch searches[kMaxHeadLevels];
  __shared__ uint32_t partials[kWarp];
  TakeTurn();
  const int image = blockIdx.x;
  if (!cap.AppliesTo(candidates, image)) return;
  Tally& tally = candidates.tallies[image];
  const uint32_t count = tally.candidates;
  Key* const keys = candidates.KeysOf(image);
  if (WarpIndex() < cap.levels) {
    LevelSearch& search = searches[WarpIndex()];
    for (int digit = Lane(); digit < kKeyDigits; digit += kWarp) search.counts[digit] = 0;
    if (Lane() == 0) search.least = cap.most == 0 ? ~Key{0} : 0, search.wanted = cap.most;
  }
  __syncthreads();
  for (int shift = 56; shift >= 0; shift -= 8) {
    for (uint32_t i = threadIdx.x; i < count; i += kFullBlock) {
      const Key key = keys[i];
      LevelSearch& search = searches[cap.LevelOf(key)];
      if (search.wanted > 0 && (key ^ search.least) >> shift < kKeyDigits)
        atomicAdd(&search.counts[key >> shift & (kKeyDigits - 1)], 1);
    }
    __syncthreads();
    bool open = WarpIndex() < cap.levels && searches[WarpIndex()].wanted > 0;
    if (open) {
      NarrowSearch(searches[WarpIndex()], shift);
      __syncwarp();
      open = searches[WarpIndex()].wanted > 0;
    }
    if (!__syncthreads_or(open)) break;
  }

  uint32_t kept = 0;
  for (uint32_t first = 0; first < count; first += kFullBlock) {
    const Key key = first + threadIdx.x < count ? keys[first + threadIdx.x] : 0;
    const bool stays = key != 0 && key >= searches[cap.LevelOf(key)].least;
    uint32_t total;
    const uint32_t through = BlockInclusiveSum(stays, partials, total);
    if (stays) keys[kept + through - 1] = key;
    kept += total;
  }
  if (threadIdx.x == 0) tally.candidates = kept, tally.capped = count - kept;
}

}  // namespace

absl::Status CapLevelsCuda(Context& context, const Candidates& candidates, const LevelCap& cap) {
  return LaunchEarly<CapLevelsKernel>(context, candidates.images, kFullBlock, candidates, cap);
}

}  // namespace tensord::kernels
