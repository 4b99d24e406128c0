#include <algorithm>

#include "tensord/kernels/for_each.h"
#include "tensord/kernels/layout/moves.h"

namespace tensord::kernels {
namespace {

constexpr int64_t kPiece = 16384;

// Calls `line(first, size)` for pieces of [0, count) that each lie within one line.
absl::Status ForLines(Context& context, int64_t count, const Divisor& length,
                      absl::FunctionRef<void(int64_t, int64_t)> line) {
  return ParallelTasks(context, CeilDiv(count, kPiece), kPiece, [&](int64_t piece) {
    const int64_t end = Min((piece + 1) * kPiece, count);
    int64_t first = piece * kPiece;
    int64_t rest = length.value() - first % length.value();
    for (; first < end; first += rest, rest = length.value()) line(first, Min(rest, end - first));
  });
}

}  // namespace

absl::Status MoveCpu(Context& context, const StridedMove& move) {
  const Walk& walk = move.walk;
  const int64_t from_step = walk.strides[0][0];
  const int64_t to_step = walk.strides[1][0];
  return VisitUnit(move.ends.unit_bytes, [&]<typename Unit>(Unit /*type*/) {
    return ForLines(context, walk.count, walk.dims[0], [&](int64_t first, int64_t size) {
      const Unit* from = static_cast<const Unit*>(move.ends.from) + walk.Offset(0, first);
      Unit* to = static_cast<Unit*>(move.ends.to) + walk.Offset(1, first);
      if (from_step == 1 && to_step == 1) {
        std::copy_n(from, size, to);
      } else {
        for (int64_t i = 0; i < size; ++i) to[i * to_step] = from[i * from_step];
      }
    });
  });
}

absl::Status MoveCpu(Context& context, const TransposingMove& move) {
  constexpr int64_t kTile = 4096;
  const int64_t tile_rows = Min(move.rows, kTile / Min<int64_t>(move.columns, 64));
  const int64_t tile_columns = kTile / tile_rows;
  const int64_t down = CeilDiv(move.rows, tile_rows);
  const int64_t across = CeilDiv(move.columns, tile_columns);
  return VisitUnit(move.ends.unit_bytes, [&]<typename Unit>(Unit /*type*/) {
    return ParallelTasks(context, move.matrices.count * down * across, kTile, [&](int64_t tile) {
      const int64_t matrix = tile / down / across;
      const int64_t top = tile % down * tile_rows;
      const int64_t left = tile / down % across * tile_columns;
      const int64_t bottom = Min(top + tile_rows, move.rows);
      const int64_t row_stride = move.row_stride;
      const Unit* from = static_cast<const Unit*>(move.ends.from) + move.matrices.Offset(0, matrix);
      Unit* to = static_cast<Unit*>(move.ends.to) + move.matrices.Offset(1, matrix);
      for (int64_t column = left; column < Min(left + tile_columns, move.columns); ++column) {
        Unit* line = to + column * move.column_stride;
        for (int64_t row = top; row < bottom; ++row) line[row] = from[row * row_stride + column];
      }
    });
  });
}

absl::Status MoveCpu(Context& context, const GatherMove& move) {
  return VisitUnit(move.ends.unit_bytes, [&]<typename Unit>(Unit /*type*/) {
    return ForLines(context, move.count, move.inner, [&](int64_t first, int64_t size) {
      std::copy_n(static_cast<const Unit*>(move.ends.from) + move.Origin(first, move.indices), size,
                  static_cast<Unit*>(move.ends.to) + first);
    });
  });
}

}  // namespace tensord::kernels
