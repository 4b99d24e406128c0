// Decides a chunk of consecutive ranks in shared memory. A box's rivals are the better boxes that
// overlap it: it is dropped once one of them is kept, and kept once all are dropped.
#pragma once

#include "tensord/kernels/portable.h"
#include "tensord/kernels/warp.cuh"

namespace tensord::kernels {

// Which of 32 boxes are decided, and how.
struct alignas(8) Verdicts {
  __device__ uint32_t decided() const { return kept | dropped; }

  uint32_t kept;
  uint32_t dropped;
};

// Decides as many of a warp's boxes as possible. `rivals` is a mask of lanes. A box that is
// `waiting` for a rival outside the warp cannot be kept yet.
__device__ inline Verdicts SettleWarp(Verdicts verdicts, uint32_t rivals, bool waiting) {
  const bool keepable = !waiting && (verdicts.dropped >> Lane() & 1) == 0;
  while (true) {
    const uint32_t dropped_before = verdicts.dropped;
    // Several rounds between checks, since a branch costs as much as a round.
#pragma unroll
    for (int round = 0; round < 2; ++round) {
      verdicts.kept |= __ballot_sync(kAllLanes, keepable & ((rivals & ~verdicts.dropped) == 0));
      verdicts.dropped |= __ballot_sync(kAllLanes, (rivals & verdicts.kept) != 0);
    }
    if (verdicts.dropped == dropped_before || verdicts.decided() == kAllLanes) return verdicts;
  }
}

// The pairs of `count` things, each with itself and with the earlier ones.
TD_PORTABLE int Triangle(int count) { return count * (count + 1) / 2; }

class Chunk {
 public:
  static constexpr int kWords = 8;
  static constexpr int kSize = kWords * kWarp;

  // The rivals, in `other_word`, of this lane's box in `word`.
  __device__ uint32_t& rivals(int word, int other_word) { return rivals(word, other_word, Lane()); }
  __device__ uint32_t& rivals(int word, int other_word, int lane) {
    return rivals_[Triangle(word) + other_word][lane];
  }

  // Sets one of the 1, 2 or 4 equal parts of those rivals, which other warps may set the rest of.
  __device__ void SetRivals(int word, int other_word, int part, int parts, uint32_t bits) {
    if (parts == 1) {
      rivals(word, other_word) = bits;
      return;
    }
    auto* bytes = reinterpret_cast<uint8_t*>(&rivals(word, other_word));
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (i * parts / 4 == part) bytes[i] = bits >> 8 * i;
    }
  }

  // Decides as many boxes as possible, and gives lane i the verdicts of word i % kWords. The whole
  // block calls it, with a barrier between calls. Each warp passes its `word`, which may be outside
  // the chunk, and its verdicts so far. Undecided boxes must have their rivals set.
  __device__ Verdicts Settle(int word, Verdicts own, bool beaten, bool waiting) {
    const bool holds = word >= 0 && word < kWords;
    const bool open = holds && (own.decided() >> Lane() & 1) == 0;
    const uint32_t in_word = open ? rivals(word, word) : 0;
    uint32_t earlier[kWords - 1];
    uint32_t undecided = 0;
#pragma unroll
    for (int i = 0; i < kWords - 1; ++i) {
      undecided |= earlier[i] = open && i < word ? rivals(word, i) : 0;
    }
    uint32_t seen = 0;
    for (int side = 0;; side ^= 1) {
      if (holds) {
        own.dropped |= __ballot_sync(kAllLanes, beaten);
        own = SettleWarp(own, in_word, waiting || undecided != 0);
        if (Lane() == 0) verdicts_[side][word] = own;
      }
      __syncthreads();
      const Verdicts all = verdicts_[side][Lane() % kWords];
      if (__all_sync(kAllLanes, all.decided() == kAllLanes) ||
          __all_sync(kAllLanes, all.decided() == seen)) {
        return all;
      }
      seen = all.decided();
      if (!holds) continue;
      undecided = 0;
#pragma unroll
      for (int i = 0; i < kWords - 1; ++i) {
        beaten |= (earlier[i] & verdicts_[side][i].kept) != 0;
        undecided |= earlier[i] & ~verdicts_[side][i].dropped;
      }
    }
  }

 private:
  uint32_t rivals_[kWords * (kWords + 1) / 2][kWarp];
  alignas(16) Verdicts verdicts_[2][kWords];
};

}  // namespace tensord::kernels
