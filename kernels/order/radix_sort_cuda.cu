// Sorts many long rows with one radix sort, by putting the row's number above each key. CUB's
// segmented sorts give a row to one block, or wait for the device.
#include <cub/device/device_radix_sort.cuh>

#include "tensord/kernels/cuda_status.h"
#include "tensord/kernels/launch.cuh"
#include "tensord/kernels/order/rows.h"

namespace tensord::kernels {
namespace {

constexpr int kThreads = 256;
constexpr int kItems = 4;

__device__ int64_t PlaceOf(int item) {
  return (int64_t{blockIdx.x} * kItems + item) * kThreads + threadIdx.x;
}

template <typename Bits, typename Key>
__global__ void MakeKeys(const __grid_constant__ RowSort sort, Divisor length, Key* keys,
                         uint32_t* places) {
  const int64_t count = sort.rows * sort.length;
  Bits values[kItems];
#pragma unroll
  for (int i = 0; i < kItems; ++i)
    values[i] = static_cast<const Bits*>(sort.input)[Min(PlaceOf(i), count - 1)];
#pragma unroll
  for (int i = 0; i < kItems; ++i) {
    if (PlaceOf(i) >= count) return;
    Key key = sort.coder.Encode<KeyOf<Bits>>(values[i]);
    if constexpr (sizeof(Key) > sizeof(Bits))
      key |= static_cast<Key>(length.Divide(PlaceOf(i))) << 8 * sizeof(Bits);
    keys[PlaceOf(i)] = key;
    places[PlaceOf(i)] = PlaceOf(i);
  }
}

__global__ void KeyByRow(int64_t count, Divisor length, const uint32_t* places, uint64_t* keys) {
  for (int i = 0; i < kItems && PlaceOf(i) < count; ++i)
    keys[PlaceOf(i)] = length.Divide(places[PlaceOf(i)]);
}

// Values are decoded from their keys where possible, to avoid random reads of the input.
template <typename Bits, typename Key>
__global__ void WriteSorted(const __grid_constant__ RowSort sort, Divisor kept, const Key* keys,
                            const uint32_t* places) {
  const int64_t count = sort.rows * sort.kept;
  int64_t row_starts[kItems];
  uint32_t origins[kItems];
  Bits own_keys[kItems];
#pragma unroll
  for (int i = 0; i < kItems; ++i) {
    int64_t row = Min(PlaceOf(i), count - 1);
    const int64_t rank = kept.Peel(row);
    row_starts[i] = row * sort.length;
    origins[i] = places[row_starts[i] + rank];
    own_keys[i] = keys != nullptr ? static_cast<Bits>(keys[row_starts[i] + rank]) : 0;
  }
#pragma unroll
  for (int i = 0; i < kItems; ++i) {
    if (PlaceOf(i) >= count) return;
    KeyOf<Bits> value = 0;
    if (keys == nullptr || !sort.coder.Decode<KeyOf<Bits>>(own_keys[i], value)) {
      value = static_cast<const Bits*>(sort.input)[origins[i]];
    }
    static_cast<Bits*>(sort.values)[PlaceOf(i)] = value;
    sort.indices[PlaceOf(i)] = origins[i] - row_starts[i];
  }
}

template <typename Bits, typename Key>
absl::Status SortBatch(Context& context, const RowSort& sort) {
  const auto count = static_cast<uint32_t>(sort.rows * sort.length);
  const int row_bits = BitsFor(sort.rows);
  // Keys of 64 bits leave no room for the row, so a second, stable sort brings the rows together.
  const bool twice = sizeof(Bits) == 8 && row_bits > 0;
  const int key_bits = 8 * sizeof(Bits) + (twice ? 0 : row_bits);
  cub::DoubleBuffer<Key> keys;
  cub::DoubleBuffer<uint32_t> places;
  char* temporary = nullptr;
  size_t bytes = 0;
  const auto sort_pairs = [&](int bits) {
    return CudaStatus(cub::DeviceRadixSort::SortPairs(temporary, bytes, keys, places, count, 0,
                                                      bits, context.stream()));
  };
  TD_RETURN_IF_ERROR(sort_pairs(key_bits));
  Scratch scratch;
  for (int i = 0; i < 2; ++i) scratch.Add(keys.d_buffers[i], count).Add(places.d_buffers[i], count);
  TD_RETURN_IF_ERROR(scratch.Add(temporary, bytes).Allocate(context));

  const auto blocks = [](int64_t items) { return CeilDiv(items, kThreads * kItems); };
  const Divisor length(sort.length);
  TD_RETURN_IF_ERROR(Launch(context, MakeKeys<Bits, Key>, {blocks(count), kThreads}, sort, length,
                            keys.Current(), places.Current()));
  TD_RETURN_IF_ERROR(sort_pairs(key_bits));
  if constexpr (sizeof(Bits) == 8) {
    if (twice) {
      TD_RETURN_IF_ERROR(Launch(context, KeyByRow, {blocks(count), kThreads}, count, length,
                                places.Current(), keys.Current()));
      TD_RETURN_IF_ERROR(sort_pairs(row_bits));
    }
  }
  return Launch(context, WriteSorted<Bits, Key>, {blocks(sort.rows * sort.kept), kThreads}, sort,
                Divisor(sort.kept), twice ? nullptr : keys.Current(), places.Current());
}

}  // namespace

absl::Status RadixSortRowsCuda(Context& context, const RowSort& whole) {
  const int64_t batch = Max<int64_t>((1 << 26) / whole.length, 1);  // This bounds the scratch.
  return VisitBits(whole.element_bytes, [&]<typename Bits>(Bits) -> absl::Status {
    for (int64_t first = 0; first < whole.rows; first += batch) {
      if (first > 0) TD_RETURN_IF_ERROR(context.FinishPhase());
      RowSort sort = whole;
      sort.rows = Min(batch, whole.rows - first);
      sort.input = static_cast<const Bits*>(whole.input) + first * whole.length;
      sort.values = static_cast<Bits*>(whole.values) + first * whole.kept;
      sort.indices += first * whole.kept;
      const bool narrow = 8 * sizeof(Bits) + BitsFor(sort.rows) <= 32;
      TD_RETURN_IF_ERROR(
          (narrow ? SortBatch<Bits, KeyOf<Bits>> : SortBatch<Bits, uint64_t>)(context, sort));
    }
    return absl::OkStatus();
  });
}

}  // namespace tensord::kernels
