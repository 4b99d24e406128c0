#include "tensord/kernels/cuda_status.h"
#include "tensord/kernels/launch.cuh"
#include "tensord/kernels/suppress/box_tree.cuh"

namespace tensord::kernels {
namespace {

constexpr int kMergeThreads = 256;

// Floats order as signed integers when positive, and in reverse as unsigned ones when negative.
__device__ void AtomicExtend(float* edge, float value, bool upward) {
  const int bits = __float_as_int(value);
  if (bits >= 0) {
    auto* target = reinterpret_cast<int*>(edge);
    upward ? atomicMax(target, bits) : atomicMin(target, bits);
  } else {
    auto* target = reinterpret_cast<unsigned*>(edge);
    upward ? atomicMin(target, bits) : atomicMax(target, bits);
  }
}

// One warp per dropped box finds its best kept rival.
__global__ void __launch_bounds__(kMergeThreads)
    MergeKernel(const __grid_constant__ BoxTree tree, const __grid_constant__ Rule rule,
                int32_t first_position, Box* merged) {
  const int32_t position = first_position + blockIdx.x * (kMergeThreads / kWarp) + WarpIndex();
  const LeafEntry own = tree.entries[position];
  if (own.rank == kNoRank || (tree.State(0, position / kWarp) >> position % kWarp & 1) != 0) return;
  const Box box = tree.boxes[position];
  int32_t owner = kNoRank;
  RivalSearch<false>(tree, rule, own.rank, box, own.group, own.rank)
      .Run([&](int level, int32_t node) { return static_cast<uint32_t>(tree.State(level, node)); },
           [&](int32_t leaf, uint32_t rivals) {
             if ((rivals >> Lane() & 1) != 0) {
               owner = Min(owner, tree.entries[leaf * kWarp + Lane()].rank);
             }
             return true;
           });
  owner = WarpMin(owner);
  if (Lane() != 0 || owner == kNoRank) return;
  AtomicExtend(&merged[owner].x1, box.x1, false);
  AtomicExtend(&merged[owner].y1, box.y1, false);
  AtomicExtend(&merged[owner].x2, box.x2, true);
  AtomicExtend(&merged[owner].y2, box.y2, true);
}

}  // namespace

absl::Status MergeDropped(Context& context, const Rule& rule, const BoxTree& tree, Box* merged) {
  const int32_t total = tree.ranking.total;
  TD_RETURN_IF_ERROR(CudaStatus(cudaMemcpyAsync(merged, tree.ranking.boxes, total * sizeof(Box),
                                                cudaMemcpyDeviceToDevice, context.stream())));
  const int64_t step = tree.SearchesPerPhase();
  for (int64_t first = 0; first < total; first += step) {
    if (first > 0) TD_RETURN_IF_ERROR(context.FinishPhase());
    const int64_t blocks = Min(step, total - first) / (kMergeThreads / kWarp);
    TD_RETURN_IF_ERROR(
        Launch(context, MergeKernel, {blocks, kMergeThreads}, tree, rule, first, merged));
  }
  return absl::OkStatus();
}

}  // namespace tensord::kernels
