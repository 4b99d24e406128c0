// Shortens chains that run through many chunks. Often all of a chunk's verdicts then hang on a few
// of its boxes, the gates, which wait for rivals in earlier chunks. While they wait, each thread
// settles the chunk for one of the ways in which they can turn out.
#pragma once

#include "tensord/kernels/suppress/settle.cuh"

namespace tensord::kernels {

class Foresight {
 public:
  static constexpr int kMostGates = 8;
  static_assert(1 << kMostGates == Chunk::kSize);
  // Fewer undecided boxes than this are settled sooner in the usual way.
  static constexpr int kFewestBoxes = 64;

  // A block with one thread for each box calls this after Chunk::Settle. A gate's `wait()` may set
  // `beaten`, and returns whether its rivals in earlier chunks are settled. If all gates' are, this
  // sets `beaten` for each `open` box that loses, and returns true.
  template <typename Wait>
  __device__ bool Await(Chunk& chunk, bool open, bool is_gate, bool& beaten, Wait wait) {
    const uint32_t open_lanes = __ballot_sync(kAllLanes, open);
    const uint32_t gate_lanes = __ballot_sync(kAllLanes, is_gate);
    if (Lane() == 0) {
      open_[WarpIndex()] = open_lanes;
      gates_[WarpIndex()] = gate_lanes;
    }
    if (threadIdx.x == 0) outcome_ = 0;
    __syncthreads();
    uint32_t kept[Chunk::kWords];
    SettleFor(threadIdx.x, chunk, kept);
    int gate = __popc(gate_lanes & LanesBelow());
    for (int word = 0; word < WarpIndex(); ++word) gate += __popc(gates_[word]);

    const bool settled = !is_gate || wait();
    if (is_gate && beaten) atomicOr(&outcome_, 1U << gate);
    if (!__syncthreads_and(settled)) return false;
    if (threadIdx.x == outcome_) {
#pragma unroll
      for (int word = 0; word < Chunk::kWords; ++word) kept_[word] = kept[word];
    }
    __syncthreads();
    if (open) beaten = (kept_[WarpIndex()] >> Lane() & 1) == 0;
    return true;
  }

 private:
  // `outcome` has a bit for each gate, in the order of their ranks, which is set if it is beaten.
  // The decided boxes play no part, since an open box has no kept rival.
  __device__ void SettleFor(uint32_t outcome, Chunk& chunk, uint32_t (&kept)[Chunk::kWords]) const {
#pragma unroll
    for (int word = 0; word < Chunk::kWords; ++word) {
      kept[word] = 0;
#pragma unroll 1
      for (uint32_t left = open_[word]; left != 0; left &= left - 1) {
        const int lane = __ffs(left) - 1;
        const uint32_t is_gate = gates_[word] >> lane & 1;
        uint32_t winners = outcome & is_gate;
        outcome >>= is_gate;
#pragma unroll
        for (int other = 0; other <= word; ++other) {
          winners |= chunk.rivals(word, other, lane) & kept[other];
        }
        if (winners == 0) kept[word] |= 1U << lane;
      }
    }
  }

  uint32_t open_[Chunk::kWords];
  uint32_t gates_[Chunk::kWords];
  uint32_t kept_[Chunk::kWords];
  uint32_t outcome_;
};

}  // namespace tensord::kernels
