#include "tensord/kernels/image/jpeg_walk.h"
#include "tensord/kernels/launch.cuh"

namespace tensord::kernels {
namespace {

constexpr int kFirstWalkThreads = 256;

struct PieceWalk {
  WalkPlace start;
  Walked walked;
};

__device__ void ShareWalker(const ScanWalker& source, ScanWalker& shared) {
  for (int i = threadIdx.x; i < sizeof(ScanWalker) / sizeof(uint64_t); i += blockDim.x) {
    reinterpret_cast<uint64_t*>(&shared)[i] = reinterpret_cast<const uint64_t*>(&source)[i];
  }
  __syncthreads();
}

// A thread walks the piece before its own, which nearly always brings it into step, and then its
// own. This is most of the work, and needs no barrier, so one scan can use several blocks.
__global__ void __launch_bounds__(kFirstWalkThreads)
    WalkScanFirst(const ScanWalker* walkers, PieceWalk* walks) {
  __shared__ ScanWalker walker;
  ShareWalker(walkers[blockIdx.x], walker);
  const int32_t piece = blockIdx.y * kFirstWalkThreads + threadIdx.x;
  PieceWalk walk = {};
#pragma unroll 1
  for (int32_t next = Max(piece - 1, 0); next <= piece && piece < walker.pieces; ++next) {
    walk = {walk.walked.next, walker.Walk(next, walk.walked.next)};
  }
  walks[blockIdx.x * ScanWalker::kPieces + piece] = walk;
}

// One block for each scan walks again the pieces that did not start where the previous one ended.
__global__ void __launch_bounds__(ScanWalker::kPieces)
    WalkScanAgain(const ScanWalker* walkers, const PieceWalk* walks, uint32_t* whole) {
  __shared__ ScanWalker walker;
  __shared__ WalkPlace starts[ScanWalker::kPieces + 1];
  __shared__ LooseBlocks loose[ScanWalker::kPieces];
  __shared__ int32_t blocks;
  if (threadIdx.x == 0) blocks = 0;
  ShareWalker(walkers[blockIdx.x], walker);

  const int32_t piece = threadIdx.x;
  PieceWalk walk = walks[blockIdx.x * ScanWalker::kPieces + piece];
  bool is_stale = false;
  for (int32_t round = 0;; ++round) {
    starts[piece + 1] = walk.walked.next;
    __syncthreads();
    is_stale = piece > 0 && piece < walker.pieces && starts[piece] != walk.start;
    if (is_stale) walk.start = starts[piece];
    if (!__syncthreads_or(is_stale) || round == walker.most_rounds) break;
    if (is_stale) walk.walked = walker.Walk(piece, walk.start);
  }
  loose[piece] = walk.walked.loose;
  atomicAdd(&blocks, walk.walked.blocks);
  const bool failed = __syncthreads_or(is_stale || walk.walked.faulty);
  if (threadIdx.x != 0) return;
  whole[blockIdx.x] = !failed && blocks == walker.blocks && walker.FillIntervals(loose);
}

}  // namespace

absl::Status CheckJpegScansCuda(Context& context, const ScanWalker* walkers, int count,
                                uint32_t* whole) {
  PieceWalk* walks = nullptr;
  Scratch scratch;
  TD_RETURN_IF_ERROR(scratch.Add(walks, int64_t{count} * ScanWalker::kPieces).Allocate(context));
  const dim3 blocks(count, ScanWalker::kPieces / kFirstWalkThreads);
  TD_RETURN_IF_ERROR(Launch(context, WalkScanFirst, {blocks, kFirstWalkThreads}, walkers, walks));
  return Launch(context, WalkScanAgain, {count, ScanWalker::kPieces}, walkers, walks, whole);
}

}  // namespace tensord::kernels
