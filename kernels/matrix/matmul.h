#pragma once

#include "tensord/kernels/context.h"
#include "tensord/kernels/elements/source.h"

namespace tensord::kernels {

struct MatmulOptions {
  bool transpose_a = false;
  bool transpose_b = false;
  bool tf32 = false;
  double alpha = 1;
  double beta = 0;
};

// The shapes of a product, by NumPy's rules for matmul.
struct MatmulPlan {
  MatmulOptions options;  // A vector is not transposed.
  int64_t rows;
  int64_t depth;
  int64_t columns;
  Shape a_batch;
  Shape b_batch;
  Shape batch;
  Shape shape;  // Of the product.
};

absl::StatusOr<MatmulPlan> PlanMatmul(MatmulOptions options, const TensorSpec& a,
                                      const TensorSpec& b);

// `out` has the type of `a`. Unless beta is 0, it holds what to accumulate onto. `scales` is null
// unless `b` takes them.
absl::Status Matmul(Context& context, const MatmulPlan& plan, const TensorView& a,
                    const TensorView& b, const TensorView* scales, const TensorView& out);

}  // namespace tensord::kernels
