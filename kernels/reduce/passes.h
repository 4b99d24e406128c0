// A reduction takes at most two passes. The first reduces the longest stretch of adjacent reduced
// axes, in several parts if that is needed to occupy the device. The second combines those parts,
// and any other reduced axes.
#pragma once

#include "tensord/kernels/reduce/reduce.h"

namespace tensord::kernels {

// Walks that locate the first pass's totals: `outputs` finds an output's first total, and `each`
// steps through that output's totals.
struct Parts {
  Walk outputs;
  Walk each;
};

class ReducePlan {
 public:
  ReducePlan(const TensorView& tensor, AxisSet axes);

  // For a first pass that leaves [outer, parts, inner].
  Parts SecondPass(int64_t parts) const;

  Elements input;
  Lines lines;  // Of the first pass.

 private:
  Shape sizes_;  // Of stretches of axes that are all reduced, or all kept.
  absl::InlinedVector<bool, kMaxRank> reduced_;
  int longest_ = -1;
};

// reduce_cuda.cu instantiates this for every reducer.
template <typename Reducer>
absl::Status ReduceCuda(Context& context, const ReducePlan& plan, const Reducer& reducer);

// Softmax, or normalize, of lines that fit a block's registers. It reads them only once.
inline constexpr int64_t kLongestFusedLine = 16384;
inline constexpr int64_t kLongestFusedColumn = 512;  // Along any axis but the last.
absl::Status ScaleLinesCuda(Context& context, bool softmax, float epsilon, const TensorView& input,
                            const Lines& lines, const TensorView& out);

}  // namespace tensord::kernels
