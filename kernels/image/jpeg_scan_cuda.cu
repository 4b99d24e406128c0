#include "tensord/kernels/image/jpeg_walk.h"
#include "tensord/kernels/launch.cuh"

namespace tensord::kernels {
namespace {

// One block for each scan, and one thread for each piece.
__global__ void __launch_bounds__(ScanWalker::kPieces)
    WalkScanKernel(const ScanWalker* walkers, uint32_t* whole) {
  __shared__ ScanWalker walker;
  __shared__ WalkPlace starts[ScanWalker::kPieces + 1];
  __shared__ LooseBlocks loose[ScanWalker::kPieces];
  __shared__ int32_t blocks;
  for (int i = threadIdx.x; i < sizeof(ScanWalker) / sizeof(uint64_t); i += blockDim.x) {
    reinterpret_cast<uint64_t*>(&walker)[i] =
        reinterpret_cast<const uint64_t*>(&walkers[blockIdx.x])[i];
  }
  if (threadIdx.x == 0) blocks = 0;
  __syncthreads();

  const int32_t piece = threadIdx.x;
  const bool has_piece = piece < walker.pieces;
  WalkPlace start = {};
  Walked walked;
  bool is_stale = has_piece;
  for (int32_t round = 0; round < walker.most_rounds && __syncthreads_or(is_stale); ++round) {
    if (is_stale) {
      walked = walker.Walk(piece, start);
      starts[piece + 1] = walked.next;
    }
    __syncthreads();
    is_stale = has_piece && piece > 0 && starts[piece] != start;
    if (is_stale) start = starts[piece];
  }
  loose[piece] = walked.loose;
  atomicAdd(&blocks, walked.blocks);
  const bool failed = __syncthreads_or(is_stale || walked.faulty);
  if (threadIdx.x != 0) return;
  whole[blockIdx.x] = !failed && blocks == walker.blocks && walker.FillIntervals(loose);
}

}  // namespace

absl::Status CheckJpegScansCuda(Context& context, const ScanWalker* walkers, int count,
                                uint32_t* whole) {
  return Launch(context, WalkScanKernel, {.blocks = count, .threads = ScanWalker::kPieces}, walkers,
                whole);
}

}  // namespace tensord::kernels
