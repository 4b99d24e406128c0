// The scan of any described head. A block takes 128 adjacent items of one level. It reads their
// scores in the order in which they are stored, and does more only for those that reach the floor.
#include "tensord/kernels/detect/described_scanner.h"
#include "tensord/kernels/detect/scan_sample.cuh"
#include "tensord/kernels/elements/walk.h"
#include "tensord/kernels/suppress/scan.cuh"

namespace tensord::kernels {
namespace {

constexpr int kBlockItems = 128;
constexpr int kItemLoads = 16;

__host__ __device__ int32_t TilesOfShape(const DescribedLevel& level) {
  return CeilDiv(level.anchors / level.stacked, kBlockItems);
}

struct ItemBlock {
  __device__ ItemBlock(const DescribedHead& head) {
    int32_t block = blockIdx.x;
    for (;; ++level) {
      const int32_t blocks = TilesOfShape(head.levels[level]) * head.levels[level].stacked;
      if (block < blocks) break;
      block -= blocks;
    }
    const DescribedLevel& own = head.levels[level];
    stacked = own.stacked;
    shape = block / TilesOfShape(own);
    first_item = block % TilesOfShape(own) * kBlockItems;
    first_anchor = own.first_anchor + first_item * stacked + shape;
    items = Min(kBlockItems, own.anchors / stacked - first_item);
  }

  __device__ Spot SpotOf(int item) const {
    return {static_cast<int>(blockIdx.y), first_anchor + item * stacked, level, first_item + item,
            shape};
  }

  int level = 0;
  int32_t stacked, shape, first_item, first_anchor, items;
};

// `classes` divides by the number of scores that may make candidates.
__global__ void __launch_bounds__(kBlockItems, 8)
    DescribedKernel(const __grid_constant__ Candidates candidates,
                    const __grid_constant__ DescribedScanner scanner, const Divisor classes) {
  __shared__ bool open[kBlockItems];
  __shared__ unsigned long long best[kBlockItems];
  LetNextKernelStart();
  if (SampleInLastBlock(candidates, scanner)) return;
  const ItemBlock tile(scanner.head);
  const Spot own = tile.SpotOf(threadIdx.x);
  CudaSink sink = {candidates, own.image};
  if (!scanner.FiltersScores()) {
    if (threadIdx.x < tile.items) scanner(candidates, own, sink);
    return;
  }
  best[threadIdx.x] = 0;
  open[threadIdx.x] = threadIdx.x < tile.items && scanner.IsOpen(candidates, own);
  if (!__syncthreads_or(open[threadIdx.x])) return;

  const Field field = scanner.head.FieldOf(own, kScoresSlot);
  const bool planes = field.item_stride == 1;
  const int32_t width = classes.value();
  const int32_t count = width * (planes ? kBlockItems : tile.items);
  const int64_t first = tile.SpotOf(0).In(field) + scanner.first_class * field.value_stride;
  const auto item_of = [&](int32_t index) {
    return planes ? index % kBlockItems : classes.DivideNarrow(index);
  };
  const auto class_of = [&](int32_t index) {
    return planes ? index / kBlockItems : index - item_of(index) * width;
  };
  const auto offset_of = [&](int32_t index) {
    return Min(item_of(index), tile.items - 1) * field.item_stride +
           class_of(index) * field.value_stride;
  };
  for (int32_t start = threadIdx.x; start < count; start += kItemLoads * kBlockItems) {
    int32_t offsets[kItemLoads];
#pragma unroll
    for (int i = 0; i < kItemLoads; ++i)
      offsets[i] = offset_of(Min(start + i * kBlockItems, count - 1));
    float values[kItemLoads];
    field.Read([&](int i) { return first + offsets[i]; }, values);
    uint32_t reaching = 0;
#pragma unroll
    for (int i = 0; i < kItemLoads; ++i) reaching |= uint32_t{scanner.ReachesFloor(values[i])} << i;
    for (; reaching != 0; reaching &= reaching - 1) {
      const int32_t index = start + (__ffs(reaching) - 1) * kBlockItems;
      if (index >= count || !open[item_of(index)]) continue;
      const float value = field.At(first + offset_of(index));
      const int32_t label = scanner.first_class + class_of(index);
      if (candidates.multi_label) {
        scanner.Offer(candidates, tile.SpotOf(item_of(index)), label, value, {}, sink);
      } else {
        atomicMax(&best[item_of(index)], MakeKey(value, label));
      }
    }
  }
  __syncthreads();
  const Key key = best[threadIdx.x];
  if (key != 0) scanner.Offer(candidates, own, KeyIndex(key), KeyScore(key), {}, sink);
}

}  // namespace

absl::Status ScanDescribedCuda(Context& context, const Candidates& candidates,
                               const DescribedScanner& scanner) {
  if (candidates.anchors == 0) return absl::OkStatus();
  int64_t blocks = 0;
  for (int i = 0; i < scanner.head.level_count; ++i) {
    blocks += int64_t{TilesOfShape(scanner.head.levels[i])} * scanner.head.levels[i].stacked;
  }
  return Launch(context, DescribedKernel, {BlocksWithSample(blocks, candidates), kBlockItems},
                candidates, scanner, Divisor(candidates.labels - scanner.first_class));
}

}  // namespace tensord::kernels
