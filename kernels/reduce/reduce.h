// An output has the input's axes that are not reduced, in their order.
#pragma once

#include <bitset>

#include "tensord/kernels/context.h"
#include "tensord/kernels/elements/source.h"

namespace tensord::kernels {

using AxisSet = std::bitset<kMaxRank>;

enum class Reduction { kSum, kMean, kL2Norm, kMax, kMin, kMaxAbs };

// Computes in the compute type of `out`. `alpha` scales a sum. kMax, kMin and kMaxAbs need at least
// one element to reduce.
absl::Status Reduce(Context& context, Reduction reduction, const TensorView& input, AxisSet axes,
                    const TensorView& out, Scalar alpha = 1);

// Along one axis, or all of them. `indices` is i64. There is at least one element to choose.
absl::Status ArgReduce(Context& context, bool smallest, const TensorView& input, AxisSet axes,
                       const TensorView& indices, const TensorView& values);

// These two are for floats.
absl::Status Softmax(Context& context, const TensorView& input, int axis, const TensorView& out);
absl::Status Normalize(Context& context, const TensorView& input, int axis, double epsilon,
                       const TensorView& out);

}  // namespace tensord::kernels
