#include "tensord/kernels/for_each.h"

#include <atomic>

namespace tensord::kernels {

absl::Status ParallelPieces(Context& context, int64_t count, int64_t cost,
                            absl::FunctionRef<absl::Status(int64_t, int64_t)> run) {
  cost = Max<int64_t>(cost, 1);
  // Waking another thread costs more than this much work.
  const int64_t grain = CeilDiv(1 << 16, cost);
  const int64_t step = CeilDiv(kCostOfCpuPhase, cost);
  std::atomic<bool> stopped = false;
  absl::Status first_error;
  ParallelRanges(count, grain, [&](int64_t begin, int64_t end) {
    for (; begin < end && !stopped; begin += step) {
      absl::Status status = count > step ? context.CheckInterrupt() : absl::OkStatus();
      if (status.ok()) status = run(begin, Min(begin + step, end));
      if (!status.ok() && !stopped.exchange(true)) first_error = std::move(status);
    }
  });
  return first_error;
}

absl::Status ParallelTasks(Context& context, int64_t count, int64_t cost,
                           absl::FunctionRef<void(int64_t)> task) {
  return ForEachCpu(context, count, cost, task);
}

}  // namespace tensord::kernels
