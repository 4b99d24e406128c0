// Keeps the best few of each row. A block holds a chunk of a row in its registers, and finds that
// chunk's best by radix selection. The survivors of all chunks form a shorter row, until one block
// can hold it and sorts what it keeps. Survivors stay in order of index, which breaks ties.
#include "tensord/kernels/launch.cuh"
#include "tensord/kernels/order/rows.h"
#include "tensord/kernels/warp.cuh"

namespace tensord::kernels {
namespace {

static_assert(kBlockSortSize == 2 * kFullBlock);

template <typename Key>
struct SharedItems {
  __device__ void Set(int place, Key key, uint32_t index) {
    keys[place] = key;
    indices[place] = index;
  }
  __device__ void Pad(int place) { Set(place, ~Key{0}, ~0U); }

  // Sorts each `segment` of the first `count` items, by a bitonic network. Both are powers of two.
  __device__ void Sort(int count, int segment) {
    const int pair = threadIdx.x;
    __syncthreads();
    for (int run = 2; run <= segment; run *= 2) {
      for (int distance = run / 2; distance > 0; distance /= 2) {
        // While `distance` is at most kWarp, a warp touches only its own 64 items.
        if (distance > kWarp) __syncthreads();
        const int low = 2 * pair - (pair & (distance - 1));
        const int high = distance == run / 2 ? low ^ (run - 1) : low + distance;
        if (2 * pair < count) Order(low, high);
        distance > kWarp ? __syncthreads() : __syncwarp();
      }
    }
    __syncthreads();
  }

  __device__ void Order(int low, int high) {
    const Key low_key = keys[low];
    const Key high_key = keys[high];
    const uint32_t low_index = indices[low];
    const uint32_t high_index = indices[high];
    if (high_key < low_key || (high_key == low_key && high_index < low_index)) {
      Set(low, high_key, high_index);
      Set(high, low_key, low_index);
    }
  }

  Key keys[kBlockSortSize];
  uint32_t indices[kBlockSortSize];
};

// Each row is padded to 2^`bits` items, and a block takes as many rows as it has room for.
template <typename Bits>
__global__ void __launch_bounds__(kFullBlock)
    SortShortRows(const __grid_constant__ RowSort sort, int bits) {
  __shared__ SharedItems<KeyOf<Bits>> items;
  const int64_t first_row = int64_t{blockIdx.x} * (kBlockSortSize >> bits);
  const auto for_own_items = [&](const auto& visit) {
    for (int place = threadIdx.x; place < kBlockSortSize; place += kFullBlock) {
      visit(place, first_row + (place >> bits), place & ((1 << bits) - 1));
    }
  };
  for_own_items([&](int place, int64_t row, int index) {
    if (row >= sort.rows || index >= sort.length) return items.Pad(place);
    const Bits value = static_cast<const Bits*>(sort.input)[row * sort.length + index];
    items.Set(place, sort.coder.Encode<KeyOf<Bits>>(value), index);
  });
  items.Sort(kBlockSortSize, 1 << bits);
  for_own_items([&](int place, int64_t row, int rank) {
    if (row < sort.rows && rank < sort.kept) sort.Write<Bits>(row, rank, items.indices[place]);
  });
}

template <typename Key>
constexpr int kKeysPerThread = 96 / sizeof(Key);

struct Level {
  const void* source;       // [rows, length]: the input, or an earlier level's keys.
  const uint32_t* indices;  // The original indices of those keys. Null for the input.
  KeyCoder coder;
  int64_t length;
  int64_t chunks;
  void* kept_keys = nullptr;  // [rows, chunks, kept], unless there is one chunk.
  uint32_t* kept_indices = nullptr;
};

// The best keys are those whose leading bits are below `prefix`, and the first `ties` that equal
// it.
template <typename Key>
struct Cut {
  Key prefix = 0;
  int shift;
  uint32_t ties;
};

// `held` of this thread's keys are real.
template <typename Key>
__device__ Cut<Key> FindCut(const Key (&keys)[kKeysPerThread<Key>], int held, int bits,
                            uint32_t wanted, uint32_t (&of_warps)[kWarp]) {
  constexpr int kDigitBits = 11;
  __shared__ uint32_t histogram[1 << kDigitBits];
  __shared__ uint32_t found[3];
  Cut<Key> cut = {.shift = bits, .ties = wanted};
  const int own = 2 * threadIdx.x;
  while (cut.shift > 0) {
    const int width = Min(cut.shift, kDigitBits);
    cut.shift -= width;
    cut.prefix <<= width;
    histogram[own] = histogram[own + 1] = 0;
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kKeysPerThread<Key>; ++i) {
      const Key digit = (keys[i] >> cut.shift) ^ cut.prefix;
      if (i < held && digit < (1U << width)) atomicAdd(&histogram[digit], 1);
    }
    __syncthreads();
    const uint32_t first = histogram[own];
    const uint32_t second = histogram[own + 1];
    uint32_t total = 0;
    const uint32_t through = BlockInclusiveSum(first + second, of_warps, total);
    if (through - first - second < cut.ties && cut.ties <= through) {
      const bool is_second = cut.ties > through - second;
      found[0] = own + is_second;
      found[1] = cut.ties - (through - second - (is_second ? 0 : first));
      found[2] = is_second ? second : first;
    }
    __syncthreads();
    cut.prefix |= found[0];
    cut.ties = found[1];
    if (cut.ties == found[2]) break;  // All the keys of that digit are in.
  }
  return cut;
}

template <typename Bits>
__global__ void __launch_bounds__(kFullBlock)
    SelectChunks(const __grid_constant__ RowSort sort, const __grid_constant__ Level level) {
  using Key = KeyOf<Bits>;
  __shared__ SharedItems<Key> items;
  __shared__ uint32_t of_warps[kWarp];
  const int kept = sort.kept;
  const uint32_t chunks = level.chunks;
  const int64_t row = blockIdx.x / chunks;
  const int64_t chunk = blockIdx.x % chunks;
  const int64_t begin = chunks == 1 ? 0 : chunk * level.length / chunks;
  const int size = chunks == 1 ? level.length : (chunk + 1) * level.length / chunks - begin;

  // Each warp holds a contiguous part of the chunk, so ordering by warp, then position in `keys`,
  // then lane gives index order.
  const int rounds = CeilDiv(size, kFullBlock);
  const int own = WarpIndex() * rounds * kWarp + Lane();
  const int held = Clamp((size - own + kWarp - 1) / kWarp, 0, rounds);
  const int64_t first = row * level.length + begin + own;
  Key keys[kKeysPerThread<Key>];
#pragma unroll
  for (int i = 0; i < kKeysPerThread<Key>; ++i) {
    keys[i] = i < held ? static_cast<const Bits*>(level.source)[first + i * kWarp] : 0;
  }
#pragma unroll
  for (Key& key : keys) key = level.coder.Encode(key);
  const Cut<Key> cut = FindCut(keys, held, 8 * sort.element_bytes, kept, of_warps);

  // Both counts go through one scan: keys below the cut in the high half, and ties in the low.
  uint32_t counts = 0;
#pragma unroll
  for (int i = 0; i < kKeysPerThread<Key>; ++i) {
    const Key lead = keys[i] >> cut.shift;
    if (i < held && lead <= cut.prefix) counts += lead < cut.prefix ? 1 << 16 : 1;
  }
  uint32_t total = 0;
  uint32_t before = __shfl_sync(kAllLanes, BlockInclusiveSum(counts, of_warps, total) - counts, 0);
#pragma unroll
  for (int i = 0; i < kKeysPerThread<Key>; ++i) {
    const Key lead = keys[i] >> cut.shift;
    const bool in = i < held && lead <= cut.prefix;
    const unsigned ins = __ballot_sync(kAllLanes, in);
    if (ins == 0) continue;
    const unsigned belows = __ballot_sync(kAllLanes, in && lead < cut.prefix);
    const auto count = [&](unsigned lanes) {
      return __popc(belows & lanes) << 16 | __popc(ins & ~belows & lanes);
    };
    const uint32_t mine = before + count(LanesBelow());
    const uint32_t earlier_ties = mine & 0xFFFF;
    if (in && (lead < cut.prefix || earlier_ties < cut.ties)) {
      items.Set((mine >> 16) + Min(earlier_ties, cut.ties), keys[i], begin + own + i * kWarp);
    }
    before += count(kAllLanes);
  }

  const int padded = 1 << (32 - __clz(kept - 1));
  for (int place = kept + threadIdx.x; place < padded; place += kFullBlock) items.Pad(place);
  items.Sort(padded, chunks == 1 ? padded : 1);
  for (int rank = threadIdx.x; rank < kept; rank += kFullBlock) {
    uint32_t index = items.indices[rank];
    if (level.indices != nullptr) index = level.indices[row * level.length + index];
    if (chunks > 1) {
      static_cast<Key*>(level.kept_keys)[int64_t{blockIdx.x} * kept + rank] = items.keys[rank];
      level.kept_indices[int64_t{blockIdx.x} * kept + rank] = index;
    } else if (sort.element_bytes == 1) {  // A later level's Bits are keys, which may be wider.
      sort.Write<uint8_t>(row, rank, index);
    } else if (sort.element_bytes == 2) {
      sort.Write<uint16_t>(row, rank, index);
    } else {
      sort.Write<Key>(row, rank, index);
    }
  }
}

template <typename Bits>
absl::Status SelectFrom(Context& context, const RowSort& sort, Level level) {
  using Key = KeyOf<Bits>;
  level.chunks = CeilDiv(level.length, kFullBlock * kKeysPerThread<Key>);
  const int64_t survivors = level.chunks * sort.kept;
  Key* keys = nullptr;
  Scratch scratch;
  if (level.chunks > 1) {
    scratch.Add(keys, sort.rows * survivors).Add(level.kept_indices, sort.rows * survivors);
    TD_RETURN_IF_ERROR(scratch.Allocate(context));
    level.kept_keys = keys;
  }
  TD_RETURN_IF_ERROR(
      Launch(context, SelectChunks<Bits>, {sort.rows * level.chunks, kFullBlock}, sort, level));
  if (level.chunks == 1) return absl::OkStatus();
  return SelectFrom<Key>(context, sort, {keys, level.kept_indices, KeyCoder(), survivors});
}

}  // namespace

absl::Status SelectRowsCuda(Context& context, const RowSort& sort) {
  return VisitBits(sort.element_bytes, [&]<typename Bits>(Bits) {
    if (sort.length > kBlockSortSize) {
      return SelectFrom<Bits>(context, sort, {sort.input, nullptr, sort.coder, sort.length});
    }
    const int bits = BitsFor(sort.length);
    return Launch(context, SortShortRows<Bits>,
                  {CeilDiv(sort.rows, kBlockSortSize >> bits), kFullBlock}, sort, bits);
  });
}

}  // namespace tensord::kernels
