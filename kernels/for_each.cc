#include "tensord/kernels/for_each.h"

#include <tbb/task_arena.h>

namespace tensord::kernels {

absl::Status ParallelSteps(Context& context, int64_t count, int64_t cost,
                           absl::FunctionRef<void(int64_t)> task) {
  cost = Max<int64_t>(cost, 1);
  const int64_t grain = CeilDiv(1 << 16, cost);
  const int64_t step = CeilDiv(1 << 23, cost) * tbb::this_task_arena::max_concurrency();
  for (int64_t first = 0; first < count; first += step) {
    if (first > 0) TD_RETURN_IF_ERROR(context.FinishStep());
    ParallelRanges(Min(step, count - first), grain, [&](int64_t begin, int64_t end) {
      for (int64_t index = first + begin; index < first + end; ++index) task(index);
    });
  }
  return absl::OkStatus();
}

}  // namespace tensord::kernels
