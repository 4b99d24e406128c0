// What the BLAS libraries do, in row-major terms.
#pragma once

#include "tensord/kernels/matrix/matmul.h"

namespace tensord::kernels {

struct Matrices {
  Elements first;
  int64_t pitch;       // From one stored row to the next.
  int64_t stride = 0;  // From one matrix to the next.
  bool transposed = false;

  // The submatrices that start at this row and column, counted after any transposition.
  Matrices From(int64_t row, int64_t column) const {
    const int64_t offset = transposed ? column * pitch + row : row * pitch + column;
    return {first.From(offset), pitch, stride, transposed};
  }
};

// c = alpha a b + beta c, `count` times. All three have the same type, and every size is from 1 to
// INT32_MAX.
struct Gemm {
  void SkipMatrices(int64_t skipped) {
    for (Matrices* matrices : {&a, &b, &c})
      matrices->first = matrices->first.From(skipped * matrices->stride);
  }

  Matrices a;
  Matrices b;
  Matrices c;
  int64_t count;
  int64_t rows;
  int64_t depth;
  int64_t columns;
  double alpha;
  double beta;
  bool tf32;
};

// For f32 and f64.
absl::Status GemmCpu(Context& context, const Gemm& gemm);
absl::Status GemmCuda(Context& context, const Gemm& gemm);

}  // namespace tensord::kernels
