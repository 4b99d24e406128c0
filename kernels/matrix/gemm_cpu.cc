#include <cblas.h>

#include <mutex>

#include "tensord/kernels/for_each.h"
#include "tensord/kernels/matrix/gemm.h"

namespace tensord::kernels {
namespace {

template <typename T>
void CallBlas(const Gemm& gemm, auto* matrix_matrix, auto* matrix_vector) {
  const auto data = [](const Matrices& matrices) { return static_cast<T*>(matrices.first.data); };
  const auto flag = [](bool transposed) { return transposed ? CblasTrans : CblasNoTrans; };
  const auto& [a, b, c, count, rows, depth, columns, alpha, beta, tf32] = gemm;
  if (rows == 1) {
    return matrix_vector(CblasRowMajor, flag(!b.transposed), b.transposed ? columns : depth,
                         b.transposed ? depth : columns, alpha, data(b), b.pitch, data(a),
                         a.transposed ? a.pitch : 1, beta, data(c), 1);
  }
  matrix_matrix(CblasRowMajor, flag(a.transposed), flag(b.transposed), rows, columns, depth, alpha,
                data(a), a.pitch, data(b), b.pitch, beta, data(c), c.pitch);
}

// Splits the depth into parts of a few milliseconds each, with an interrupt check between them.
absl::Status MultiplyTile(Context& context, const Gemm& tile) {
  // A narrow tile waits for memory, not for arithmetic.
  const int64_t step = (1 << 28) / (Max<int64_t>(tile.rows, 32) * Max<int64_t>(tile.columns, 32));
  for (int64_t first = 0; first < tile.depth; first += step) {
    Gemm part = tile;
    part.a = tile.a.From(0, first);
    part.b = tile.b.From(first, 0);
    part.depth = Min(step, tile.depth - first);
    if (first > 0) {
      TD_RETURN_IF_ERROR(context.CheckInterrupt());
      part.beta = 1;
    }
    if (tile.c.first.dtype == DType::kF64) {
      CallBlas<double>(part, cblas_dgemm, cblas_dgemv);
    } else {
      CallBlas<float>(part, cblas_sgemm, cblas_sgemv);
    }
  }
  return absl::OkStatus();
}

}  // namespace

// Tiles of the product run on oneTBB's threads rather than OpenBLAS's own, so that they share one
// limit with all other work and can be interrupted.
absl::Status GemmCpu(Context& context, const Gemm& gemm) {
  static std::once_flag once;
  std::call_once(once, openblas_set_num_threads, 1);
  constexpr int64_t kTile = 512;
  const int64_t down = CeilDiv(gemm.rows, kTile);
  const int64_t across = CeilDiv(gemm.columns, kTile);
  const auto multiply = [&](int64_t begin, int64_t end) -> absl::Status {
    for (int64_t tile = begin; tile < end; ++tile) {
      const int64_t top = tile / across % down * kTile;
      const int64_t left = tile % across * kTile;
      Gemm part = gemm;
      part.a = gemm.a.From(top, 0);
      part.b = gemm.b.From(0, left);
      part.c = gemm.c.From(top, left);
      part.SkipMatrices(tile / across / down);
      part.rows = Min(kTile, gemm.rows - top);
      part.columns = Min(kTile, gemm.columns - left);
      TD_RETURN_IF_ERROR(MultiplyTile(context, part));
    }
    return absl::OkStatus();
  };
  const int64_t rows = Min(gemm.rows, kTile);
  const int64_t columns = Min(gemm.columns, kTile);
  const int64_t cost =
      (rows * columns + 4 * (rows + columns)) * gemm.depth / 256 + rows * columns / 8 + 8;
  return ParallelPieces(context, gemm.count * down * across, cost, multiply);
}

}  // namespace tensord::kernels
