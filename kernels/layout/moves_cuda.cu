#include "tensord/kernels/for_each.cuh"
#include "tensord/kernels/layout/join_rows.h"
#include "tensord/kernels/layout/moves.h"
#include "tensord/kernels/layout/take_along_axis.h"

namespace tensord::kernels {
namespace {

constexpr int kThreads = 256;

// Each thread loads this many units before it stores any.
template <typename Unit>
constexpr int kBatch = sizeof(Unit) == 16 ? 4 : 8;

// Below this, places fit an int32_t, in the last block too. That halves the arithmetic.
constexpr int64_t kNarrowReach = (int64_t{1} << 31) - kThreads * kBatch<uint8_t>;

template <typename Unit>
__device__ int64_t PlaceOf(int item) {
  return (int64_t{blockIdx.x} * kBatch<Unit> + item) * kThreads + threadIdx.x;
}

template <typename Unit, typename Index>
__global__ void __launch_bounds__(kThreads) Strided(const __grid_constant__ StridedMove move) {
  constexpr int kItems = kBatch<Unit>;
  const Walk& walk = move.walk;
  const auto count = static_cast<Index>(walk.count);
  const auto place = [](int item) { return static_cast<Index>(PlaceOf<Unit>(item)); };
  const auto stride = [&](int tensor, int axis) {
    return static_cast<Index>(walk.strides[tensor][axis]);
  };
  Index rest[kItems];
  Index from[kItems] = {};
  Index to[kItems] = {};
#pragma unroll
  for (int i = 0; i < kItems; ++i) rest[i] = Min<Index>(place(i), count - 1);
  const int last = walk.rank - 1;
#pragma unroll 1
  for (int axis = 0; axis < last; ++axis) {
#pragma unroll
    for (int i = 0; i < kItems; ++i) {
      const Index coordinate = walk.dims[axis].Peel(rest[i]);
      from[i] += coordinate * stride(0, axis);
      to[i] += coordinate * stride(1, axis);
    }
  }
  Unit units[kItems];
#pragma unroll
  for (int i = 0; i < kItems; ++i) {
    units[i] = static_cast<const Unit*>(move.ends.from)[from[i] + rest[i] * stride(0, last)];
    to[i] += rest[i] * stride(1, last);
  }
#pragma unroll
  for (int i = 0; i < kItems; ++i) {
    if (place(i) < count) static_cast<Unit*>(move.ends.to)[to[i]] = units[i];
  }
}

bool IsNarrow(const Walk& walk) {
  int64_t reach[2] = {};
  for (int axis = 0; axis < walk.rank; ++axis) {
    for (int tensor = 0; tensor < 2; ++tensor) {
      reach[tensor] += (walk.dims[axis].value() - 1) * std::abs(walk.strides[tensor][axis]);
    }
  }
  return std::max({walk.count, reach[0], reach[1]}) < kNarrowReach;
}

template <typename Unit, typename Index>
__global__ void __launch_bounds__(kThreads) Gathering(const __grid_constant__ GatherMove move) {
  constexpr int kItems = kBatch<Unit>;
  Index from[kItems];
  const auto find = [&](const auto& picked) {
#pragma unroll
    for (int i = 0; i < kItems; ++i)
      from[i] = move.Origin(Min<Index>(PlaceOf<Unit>(i), move.count - 1), picked);
  };
  // With the type known, all the indices are loaded at once.
  if (move.indices.dtype == DType::kI64) {
    find(static_cast<const int64_t*>(move.indices.data));
  } else if (move.indices.dtype == DType::kI32) {
    find(static_cast<const int32_t*>(move.indices.data));
  } else {
    find(move.indices);
  }
  Unit units[kItems];
#pragma unroll
  for (int i = 0; i < kItems; ++i) units[i] = static_cast<const Unit*>(move.ends.from)[from[i]];
#pragma unroll
  for (int i = 0; i < kItems; ++i) {
    if (PlaceOf<Unit>(i) < move.count)
      static_cast<Unit*>(move.ends.to)[PlaceOf<Unit>(i)] = units[i];
  }
}

template <typename Unit>
constexpr int kTileItems = sizeof(Unit) <= 4 ? 16 : 64 / sizeof(Unit);

// One side of a tile, of at least 2 and at most 4,096 units.
struct Side {
  Side(int64_t units, int64_t whole)
      : size(static_cast<int>(units)),
        magic((uint64_t{1} << 32) / units + 1),
        tiles(CeilDiv(whole, units)) {}

  __device__ int Divide(int item) const { return __umulhi(item, magic); }

  int size;
  uint32_t magic;
  Divisor tiles;
};

template <typename Unit>
__global__ void __launch_bounds__(kThreads)
    Transposing(const __grid_constant__ TransposingMove move, Side down, Side across) {
  extern __shared__ Unit16 shared[];
  Unit* tile = reinterpret_cast<Unit*>(shared);
  const int pitch = across.size | 1;  // Odd, so that a column spreads over the banks.
  int64_t matrix = blockIdx.x;
  const int64_t left = across.tiles.Peel(matrix) * across.size;
  const int64_t top = down.tiles.Peel(matrix) * down.size;
  const int rows = Min<int64_t>(down.size, move.rows - top);
  const int columns = Min<int64_t>(across.size, move.columns - left);

  const Unit* from = static_cast<const Unit*>(move.ends.from) + move.matrices.Offset(0, matrix) +
                     top * move.row_stride + left;
  Unit units[kTileItems<Unit>];
#pragma unroll
  for (int i = 0; i < kTileItems<Unit>; ++i) {
    const int item = i * kThreads + threadIdx.x;
    const int row = across.Divide(item);
    const int column = item - row * across.size;
    if (row < rows && column < columns) units[i] = from[row * move.row_stride + column];
  }
#pragma unroll
  for (int i = 0; i < kTileItems<Unit>; ++i) {
    const int item = i * kThreads + threadIdx.x;
    const int row = across.Divide(item);
    if (row < rows) tile[item + row * (pitch - across.size)] = units[i];
  }
  __syncthreads();
  Unit* to = static_cast<Unit*>(move.ends.to) + move.matrices.Offset(1, matrix) +
             left * move.column_stride + top;
#pragma unroll
  for (int i = 0; i < kTileItems<Unit>; ++i) {
    const int item = i * kThreads + threadIdx.x;
    const int column = down.Divide(item);
    const int row = item - column * down.size;
    if (row < rows && column < columns)
      to[column * move.column_stride + row] = tile[row * pitch + column];
  }
}

}  // namespace

absl::Status MoveCuda(Context& context, const StridedMove& move) {
  const Walk& walk = move.walk;
  if (walk.rank == 1 && walk.strides[0][0] == 1 && walk.strides[1][0] == 1) {
    return CudaStatus(cudaMemcpyAsync(move.ends.to, move.ends.from,
                                      walk.count * move.ends.unit_bytes, cudaMemcpyDefault,
                                      context.stream()));
  }
  return VisitUnit(move.ends.unit_bytes, [&]<typename Unit>(Unit) {
    const auto kernel = IsNarrow(walk) ? Strided<Unit, int32_t> : Strided<Unit, int64_t>;
    return Launch(context, kernel, {CeilDiv(walk.count, kThreads * kBatch<Unit>), kThreads}, move);
  });
}

absl::Status MoveCuda(Context& context, const TransposingMove& move) {
  return VisitUnit(move.ends.unit_bytes, [&]<typename Unit>(Unit) {
    // A tile spans the whole of a short side, so that it is contiguous in one of the two tensors.
    constexpr int64_t kArea = kThreads * kTileItems<Unit>;
    const int64_t shorter = Min(move.rows, move.columns);
    const int64_t narrow = shorter <= kArea / 32 ? shorter : (kArea > 1024 ? 64 : 32);
    const int64_t wide = Min(kArea / narrow / 8 * 8, Max(move.rows, move.columns));
    const Side down(move.rows == shorter ? narrow : wide, move.rows);
    const Side across(move.rows == shorter ? wide : narrow, move.columns);
    return Launch(context, Transposing<Unit>,
                  {move.matrices.count * down.tiles.value() * across.tiles.value(), kThreads,
                   down.size * (across.size | 1) * int{sizeof(Unit)}},
                  move, down, across);
  });
}

absl::Status MoveCuda(Context& context, const GatherMove& move) {
  const int64_t reach = Max(move.count, move.count / move.picks.value() * move.length);
  return VisitUnit(move.ends.unit_bytes, [&]<typename Unit>(Unit) {
    const auto kernel = reach < kNarrowReach ? Gathering<Unit, int32_t> : Gathering<Unit, int64_t>;
    return Launch(context, kernel, {CeilDiv(move.count, kThreads * kBatch<Unit>), kThreads}, move);
  });
}

TD_INSTANTIATE_FOR_EACH(CheckIndex);
TD_INSTANTIATE_FOR_EACH(JoinRowsOfImages);
TD_INSTANTIATE_FOR_EACH(TakeElement);

}  // namespace tensord::kernels
