#pragma once

#include "tensord/kernels/context.h"
#include "tensord/kernels/elements/source.h"

namespace tensord::kernels {

inline constexpr int64_t kLongestSortedAxis = std::numeric_limits<uint32_t>::max();

// Sorts stably along `axis`, and keeps as many as the outputs have room for. `indices` is i64.
absl::Status Sort(Context& context, const TensorView& input, int axis, bool descending,
                  const TensorView& values, const TensorView& indices);

}  // namespace tensord::kernels
