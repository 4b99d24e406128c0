// Sorts of any length that can be interrupted. No two items may be equal.
#pragma once

#include <span>

#include <hwy/base.h>

#include "tensord/kernels/context.h"

namespace tensord::kernels {

absl::Status SortAscending(Context& context, std::span<uint64_t> items);
absl::Status SortAscending(Context& context, std::span<hwy::uint128_t> items);
absl::Status SortDescending(Context& context, std::span<uint64_t> items);

// Moves the `count` largest items to the front, in no order.
absl::Status SelectLargest(Context& context, std::span<uint64_t> items, int64_t count);

}  // namespace tensord::kernels
