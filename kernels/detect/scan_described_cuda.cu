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

// One score of a block. Its class counts from the first that may make candidates.
struct Cell {
  int32_t item;
  int32_t label;
};

// The scores that may reach the floor. A count above the capacity means that some were not kept.
struct CellQueue {
  static constexpr int kCapacity = 1024;

  __device__ void Push(const Cell& cell) {
    const int32_t place = atomicAdd(&count, 1);
    if (place < kCapacity) cells[place] = cell;
  }

  int32_t count;
  Cell cells[kCapacity];
};

// The scores of a block.
struct ScoreTile {
  __device__ int32_t OffsetOf(const Cell& cell) const {
    return cell.item * field.item_stride + cell.label * field.value_stride;
  }
  __device__ int64_t PlaceOf(const Cell& cell) const { return first + OffsetOf(cell); }

  // Queues the cells that reach the floor. `cell_of` numbers `count` cells in storage order.
  template <typename CellOf>
  __device__ void Skim(int32_t count, const CellOf& cell_of, CellQueue& queue) const {
    for (int32_t start = threadIdx.x; start < count; start += kItemLoads * kBlockItems) {
      int32_t offsets[kItemLoads];
#pragma unroll
      for (int i = 0; i < kItemLoads; ++i)
        offsets[i] = OffsetOf(cell_of(Min(start + i * kBlockItems, count - 1)));
      float values[kItemLoads];
      field.Read([&](int i) { return first + offsets[i]; }, values);
      uint32_t reaching = 0;
#pragma unroll
      for (int i = 0; i < kItemLoads; ++i) reaching |= uint32_t{!(values[i] < floor)} << i;
      for (; reaching != 0; reaching &= reaching - 1) {
        const int32_t index = start + (__ffs(reaching) - 1) * kBlockItems;
        if (index < count) queue.Push(cell_of(index));
      }
    }
  }

  // Whether each class's scores are bytes that can be read four items at a time.
  __device__ bool HasWords(int32_t items) const {
    const auto address = reinterpret_cast<uintptr_t>(field.data) + first;
    return (field.dtype == DType::kU8 || field.dtype == DType::kI8) && field.item_stride == 1 &&
           field.scale > 0 && (address | field.value_stride | items) % 4 == 0;
  }

  // As Skim(), for such bytes. They are compared as they are stored, and a warp takes a class.
  __device__ void SkimWords(int32_t items, int32_t classes, CellQueue& queue) const {
    constexpr int kWarps = kBlockItems / kWarp;
    constexpr uint32_t kEachByte = 0x01010101;
    const int32_t sign = field.dtype == DType::kI8 ? 0x80 : 0;
    int32_t least = 0;  // The lowest code that reaches the floor, plus 128 if signed.
    for (int32_t step = 128; step > 0; step /= 2) {
      const auto code = static_cast<float>(least + step - 1 - sign);
      if ((code - field.zero_point) * field.scale < floor) least += step;
    }
    const int32_t item = 4 * Lane();
    for (int32_t start = WarpIndex(); start < classes && item < items;
         start += kItemLoads * kWarps) {
      uint32_t words[kItemLoads];
#pragma unroll
      for (int i = 0; i < kItemLoads; ++i) {
        words[i] = *reinterpret_cast<const uint32_t*>(
            static_cast<const char*>(field.data) +
            PlaceOf({item, Min(start + i * kWarps, classes - 1)}));
      }
      uint64_t reaching = 0;  // Four bits for each word.
#pragma unroll
      for (int i = 0; i < kItemLoads; ++i) {
        const uint32_t bytes = __vsetgeu4(words[i] ^ sign * kEachByte, least * kEachByte);
        reaching |= uint64_t{bytes * 0x10204080 >> 28} << 4 * i;
      }
      for (; reaching != 0; reaching &= reaching - 1) {
        const int bit = __ffsll(reaching) - 1;
        const int32_t label = start + bit / 4 * kWarps;
        if (label < classes) queue.Push({item + bit % 4, label});
      }
    }
  }

  Field field;
  int64_t first;
  float floor;
};

// `classes` divides by the number of scores that may make candidates.
__global__ void __launch_bounds__(kBlockItems, 8)
    DescribedKernel(const __grid_constant__ Candidates candidates,
                    const __grid_constant__ DescribedScanner scanner, const Divisor classes) {
  __shared__ int32_t listed;
  __shared__ uint8_t open_items[kBlockItems];
  __shared__ unsigned long long best[kBlockItems];
  __shared__ CellQueue queue;
  LetNextKernelStart();
  if (SampleInLastBlock(candidates, scanner)) return;
  const ItemBlock block(scanner.head);
  const Spot own = block.SpotOf(threadIdx.x);
  CudaSink sink = {candidates, own.image};
  const int32_t width = classes.value();
  const Field& scores = scanner.head.FieldOf(own, kScoresSlot);
  const ScoreTile tile = {scores,
                          block.SpotOf(0).In(scores) + scanner.first_class * scores.value_stride,
                          scanner.floor};

  const bool skims = scanner.FiltersScores() && width > 1;
  if (skims) {
    best[threadIdx.x] = 0;
    if (threadIdx.x == 0) listed = queue.count = 0;
    const bool is_open = threadIdx.x < block.items && scanner.IsOpen(candidates, own);
    const int32_t open = __syncthreads_count(is_open);
    if (open == 0) return;
    const bool all_open = open == block.items;
    const bool planes = scores.item_stride == 1;
    if (!planes && !all_open) {
      if (is_open) open_items[atomicAdd(&listed, 1)] = threadIdx.x;
      __syncthreads();
    }
    // With a plane per class, each thread reads its own item. With a row per item, the threads
    // share the rows of the open items.
    const auto cell_of = [&](int32_t index) -> Cell {
      if (planes) return {static_cast<int32_t>(threadIdx.x), index / kBlockItems};
      const int32_t row = classes.DivideNarrow(index);
      return {all_open ? row : open_items[row], index - row * width};
    };
    if (all_open && tile.HasWords(open)) {
      tile.SkimWords(open, width, queue);
    } else if (!planes || is_open) {
      tile.Skim((planes ? kBlockItems : open) * width, cell_of, queue);
    }
    __syncthreads();
  }
  if (!skims || queue.count > CellQueue::kCapacity) {
    if (threadIdx.x < block.items) scanner(candidates, own, sink);
    return;
  }

  // Making a candidate is a long chain of dependent loads, so spread the cells over the threads.
  for (int32_t i = threadIdx.x; i < queue.count; i += kBlockItems) {
    const Cell cell = queue.cells[i];
    const float value = tile.field.At(tile.PlaceOf(cell));
    const int32_t label = scanner.first_class + cell.label;
    if (candidates.multi_label) {
      scanner.Offer(candidates, block.SpotOf(cell.item), label, value, {}, sink);
    } else {
      atomicMax(&best[cell.item], MakeKey(value, label));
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
