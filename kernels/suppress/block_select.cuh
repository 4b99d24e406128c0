// One block takes the best of an image's remaining keys, in order. A histogram of the keys both
// selects them and sorts them coarsely; each key then counts the better ones in its own bin.
#pragma once

#include "tensord/kernels/suppress/candidates.h"
#include "tensord/kernels/warp.cuh"

namespace tensord::kernels {

class KeySelector {
 public:
  struct Shared {
    alignas(16) Key by_bin[kFullBlock];
    uint32_t starts[kFullBlock + 1];
    union {
      uint32_t filled[kFullBlock];
      Key sorted[kFullBlock];
    };
    uint64_t wide_partials[kWarp];
    uint32_t partials[2][kWarp];
  };

  // Every key's index is below `indices`.
  __device__ KeySelector(const Key* keys, uint32_t count, uint32_t indices)
      : keys_(keys), count_(count), indices_(indices) {}

  // Gives each of the first `taken` threads one key, best first. It takes at least one key, and
  // stops at the first bin that reaches `wanted`. At least one key must remain.
  __device__ Key Next(Shared& shared, uint32_t wanted, uint32_t& taken) {
    if (count_ <= kFullBlock / kHelpers) {
      taken = count_;
      SortFew(shared);
    } else {
      const Bins bins = Distribute(shared, wanted, taken);
      if (threadIdx.x < taken) {
        const Key key = shared.by_bin[threadIdx.x];
        const uint32_t begin = shared.starts[bins.Of(key)];
        const uint32_t end = shared.starts[bins.Of(key) + 1];
        shared.sorted[begin + CountBetter(shared, key, begin, end)] = key;
      }
    }
    __syncthreads();
    limit_ = shared.sorted[taken - 1];
    return threadIdx.x < taken ? shared.sorted[threadIdx.x] : 0;
  }

 private:
  static constexpr int kHelpers = 4;

  __device__ static uint32_t CountBetter(const Shared& shared, Key key, uint32_t begin,
                                         uint32_t end) {
    uint32_t better = 0;
#pragma unroll 4
    for (uint32_t i = begin; i < end; ++i) better += shared.by_bin[i] > key;
    return better;
  }

  // So few keys sort faster without a histogram, with several threads counting for each.
  __device__ void SortFew(Shared& shared) const {
    constexpr int kStep = 8 * kHelpers;
    if (threadIdx.x < count_ + kStep) {
      shared.by_bin[threadIdx.x] = threadIdx.x < count_ ? keys_[threadIdx.x] : 0;
    }
    __syncthreads();
    if ((threadIdx.x - Lane()) / kHelpers >= count_) return;
    const uint32_t own = threadIdx.x / kHelpers;
    const Key key = shared.by_bin[own];
    uint32_t place = 0;
#pragma unroll 1
    for (uint32_t first = 0; first < count_; first += kStep) {
      const auto* pairs = reinterpret_cast<const ulonglong2*>(shared.by_bin + first);
#pragma unroll
      for (int i = 0; i < kStep / 2; i += kHelpers) {
        const ulonglong2 pair = pairs[i + threadIdx.x % kHelpers];
        if (pair.x > key) ++place;
        if (pair.y > key) ++place;
      }
    }
    for (int distance = 1; distance < kHelpers; distance *= 2)
      place += __shfl_xor_sync(kAllLanes, place, distance);
    if (own < count_ && threadIdx.x % kHelpers == 0) shared.sorted[place] = key;
  }

  // One bin a thread, best first. Keys outside the range go to the bins at its ends.
  struct Bins {
    __device__ static Bins Spanning(Key low, Key high) {
      return {high, Max(64 - __clzll(high - low) - BitsFor(kFullBlock), 0)};
    }

    __device__ uint32_t Of(Key key) const {
      return key >= top ? 0 : Min<Key>((top - key) >> shift, kFullBlock - 1);
    }

    Key top;
    int shift;
  };

  // Calls `visit` for each remaining key from `floor` up. Most fail on their scores alone.
  template <typename Visit>
  __device__ void ForEachKey(Key floor, Visit visit) const {
    constexpr int kLoads = 24;
    const auto* scores = reinterpret_cast<const uint32_t*>(keys_) + 1;
    const uint32_t least = Max<uint32_t>(floor >> 32, 1);
    for (uint32_t first = threadIdx.x; first < count_; first += kLoads * kFullBlock) {
      const uint32_t left = count_ - first;
      uint32_t passing = 0;
#pragma unroll
      for (int i = 0; i < kLoads; ++i) {
        const uint32_t score = i * kFullBlock < left ? (scores + 2 * first)[2 * i * kFullBlock] : 0;
        if (score >= least) passing |= 1U << i;
      }
      for (; passing != 0; passing &= passing - 1) {
        const Key key = keys_[first + (__ffs(passing) - 1) * kFullBlock];
        if (key >= floor && key < limit_) visit(key);
      }
    }
  }

  // Chooses bins that span the scores of an evenly spaced sample of the keys. If few keys are
  // wanted, the bins span only the top of the sample (16 keys or more), and `floor` is raised to
  // match.
  __device__ Bins GuessBins(Shared& shared, uint32_t wanted, Key& floor) const {
    const Key sample = Min(keys_[uint64_t{threadIdx.x} * count_ / kFullBlock], limit_);
    const uint32_t highest = WarpMax<uint32_t>(sample >> 32);
    const uint32_t lowest = WarpMin<uint32_t>(sample >> 32);
    if (Lane() == 0) {
      shared.partials[0][WarpIndex()] = highest;
      shared.partials[1][WarpIndex()] = lowest;
    }
    __syncthreads();
    const uint32_t peak = Max(shared.partials[0][Lane()], shared.partials[0][Lane() ^ 16]);
    const bool few = limit_ == ~Key{0} && wanted <= count_ / 128;
    const Key low = Key{WarpMin(few ? peak : shared.partials[1][Lane()])} << 32 | ~indices_;
    if (few) floor = low;
    return Bins::Spanning(low, Key{WarpMax(peak)} << 32 | ~0U);
  }

  // Spans exactly the keys of one bin.
  __device__ Bins SplitBin(Shared& shared, const Bins& bins, uint32_t bin, Key floor) const {
    Key high = 0;
    Key low = ~Key{0};
    ForEachKey(floor, [&](Key key) {
      if (bins.Of(key) != bin) return;
      high = Max(high, key);
      low = Min(low, key);
    });
    high = BlockMax(high, shared.wide_partials);
    return Bins::Spanning(~BlockMax(~low, shared.wide_partials), high);
  }

  // Fills `by_bin` and `starts` with as many whole bins as are wanted and fit.
  __device__ Bins Distribute(Shared& shared, uint32_t wanted, uint32_t& taken) const {
    shared.filled[threadIdx.x] = 0;
    Key floor = 0;
    for (Bins bins = GuessBins(shared, wanted, floor);;) {
      ForEachKey(floor, [&](Key key) { atomicAdd(&shared.filled[bins.Of(key)], 1); });
      __syncthreads();
      const uint32_t own = shared.filled[threadIdx.x];
      uint32_t total;
      const uint32_t through = BlockInclusiveSum(own, shared.partials[0], total);
      shared.filled[threadIdx.x] = 0;
      shared.starts[threadIdx.x + 1] = through;
      if (threadIdx.x == 0) shared.starts[0] = 0;
      const uint32_t cut = __syncthreads_count(through <= kFullBlock && through - own < wanted);
      taken = shared.starts[cut];
      if (taken == 0) {
        bins = SplitBin(shared, bins, cut, floor);
        continue;
      }
      // The least key whose bin is before the cut.
      const Key span = cut < kFullBlock ? Key{cut} << bins.shift : bins.top;
      ForEachKey(Max(floor, bins.top - Min(span, bins.top) + 1), [&](Key key) {
        const uint32_t bin = bins.Of(key);
        shared.by_bin[shared.starts[bin] + atomicAdd(&shared.filled[bin], 1)] = key;
      });
      __syncthreads();
      return bins;
    }
  }

  const Key* const keys_;
  const uint32_t count_;
  const uint32_t indices_;
  Key limit_ = ~Key{0};  // The keys from here up have been taken.
};

}  // namespace tensord::kernels
