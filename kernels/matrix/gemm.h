// What the BLAS libraries do, in row-major terms.
#pragma once

#include "tensord/kernels/matrix/matmul.h"

namespace tensord::kernels {

struct Matrices {
  Elements first;
  int64_t pitch;       // From one stored row to the next.
  int64_t stride = 0;  // From one matrix to the next.
  bool transposed = false;

  // The same matrices, from this row and column of what they stand for.
  Matrices From(int64_t row, int64_t column) const {
    const int64_t offset = transposed ? column * pitch + row : row * pitch + column;
    return {first.From(offset), pitch, stride, transposed};
  }
};

// c = alpha a b + beta c, `count` times. All three have one type, and no size is 0 or above 2^31
// - 1.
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
