#include <cub/device/device_radix_sort.cuh>

#include "tensord/kernels/launch.cuh"
#include "tensord/kernels/suppress/paths_cuda.h"
#include "tensord/kernels/warp.cuh"

namespace tensord::kernels {
namespace {

// Up to this many keys, two launches beat a radix sort's launch per digit.
constexpr int kMaxTiledKeys = kWarp * kFullBlock;

__global__ void __launch_bounds__(kFullBlock) SortTiles(uint64_t* keys, int count) {
  __shared__ uint64_t shared[2][kFullBlock];
  TakeTurn();
  const int first = blockIdx.x * kFullBlock;
  const int own = first + threadIdx.x;
  const uint64_t key =
      BlockSort(own < count ? keys[own] : ~uint64_t{0}, Min(count - first, kFullBlock), shared);
  if (own < count) keys[own] = key;
}

constexpr int kLanesPerKey = 8;

// A key's place is the number of keys before it in every tile. Several lanes share the tiles.
__global__ void MergeTiles(const uint64_t* keys, uint64_t* sorted, int count) {
  TakeTurn();
  const int thread = blockIdx.x * blockDim.x + threadIdx.x;
  const int own = Min(thread / kLanesPerKey, count - 1);
  const uint64_t key = keys[own];
  int place = 0;
  for (int first = thread % kLanesPerKey * kFullBlock; first < count;
       first += kLanesPerKey * kFullBlock) {
    int before = 0;
    for (int step = kFullBlock; step > 0; step /= 2) {
      const int other = first + before + step - 1;
      if (before + step > kFullBlock || other >= count) continue;
      const uint64_t other_key = keys[other];
      if (other_key < key || (other_key == key && other < own)) before += step;
    }
    place += before;
  }
  for (int distance = kLanesPerKey / 2; distance > 0; distance /= 2) {
    place += __shfl_xor_sync(kAllLanes, place, distance);
  }
  if (thread == own * kLanesPerKey) sorted[place] = key;
}

}  // namespace

absl::Status SortKeys(Context& context, uint64_t* keys, uint64_t* sorted, int32_t count,
                      int begin_bit, int end_bit) {
  if (count <= kMaxTiledKeys) {
    TD_RETURN_IF_ERROR(
        LaunchEarly<SortTiles>(context, CeilDiv(count, kFullBlock), kFullBlock, keys, count));
    return LaunchEarly<MergeTiles>(context, CeilDiv(count * kLanesPerKey, 256), 256, keys, sorted,
                                   count);
  }
  size_t bytes = 0;
  const auto sort = [&](void* temporary) {
    return CudaStatus(cub::DeviceRadixSort::SortKeys(temporary, bytes, keys, sorted, count,
                                                     begin_bit, end_bit, context.stream()));
  };
  TD_RETURN_IF_ERROR(sort(nullptr));
  TD_ASSIGN_OR_RETURN(const Buffer temporary, context.Allocate(bytes));
  return sort(temporary.get());
}

}  // namespace tensord::kernels
