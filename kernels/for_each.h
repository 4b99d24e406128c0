// Runs a portable function object once per index, on either back end.
#pragma once

#include <absl/functional/function_ref.h>
#include <tbb/blocked_range.h>
#include <tbb/parallel_for.h>

#include "tensord/kernels/context.h"

namespace tensord::kernels {

// A `cost` below is about how many elements one index reads, or how many operations it does. It
// sets how work is shared among threads, and how often an interrupt is looked for.

// A GPU is given this much work at a time, which takes it about a tenth of a second.
inline constexpr int64_t kCostOfGpuPhase = int64_t{1} << 35;
// A CPU thread looks for an interrupt after this much work.
inline constexpr int64_t kCostOfCpuPhase = int64_t{1} << 20;

// Defined in for_each.cuh. A family's .cu file instantiates it for its own function objects.
template <typename Body>
absl::Status ForEachCuda(Context& context, int64_t count, const Body& body, int64_t cost = 1);

// Calls `run(begin, end)` for pieces of [0, count), on several threads if it exceeds `grain`. It
// cannot be interrupted.
template <typename Run>
void ParallelRanges(int64_t count, int64_t grain, const Run& run) {
  if (count <= grain) return run(int64_t{0}, count);
  tbb::parallel_for(tbb::blocked_range<int64_t>(0, count, grain),
                    [&](const auto& range) { run(range.begin(), range.end()); });
}

// Calls `run(begin, end)` for pieces of [0, count) on the CPU's threads. It stops at an interrupt,
// or at the first error from `run`.
absl::Status ParallelPieces(Context& context, int64_t count, int64_t cost,
                            absl::FunctionRef<absl::Status(int64_t, int64_t)> run);

// The same, with a call of `task(index)` for each index.
absl::Status ParallelTasks(Context& context, int64_t count, int64_t cost,
                           absl::FunctionRef<void(int64_t)> task);

// The same for a small `body`, which is inlined.
template <typename Body>
absl::Status ForEachCpu(Context& context, int64_t count, int64_t cost, const Body& body) {
  const auto run = [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) body(index);
    return absl::OkStatus();
  };
  // Run small jobs directly, which spares callers in tight loops the scheduling overhead.
  constexpr int64_t kFew = 256;
  return count <= kFew && cost <= kFew ? run(0, count) : ParallelPieces(context, count, cost, run);
}

template <typename Body>
absl::Status ForEach(Context& context, int64_t count, const Body& body, int64_t cost = 8) {
  if (count == 0) return absl::OkStatus();
  if constexpr (kCudaBuilt) {
    if (context.backend() == Backend::kCuda) return ForEachCuda(context, count, body, cost);
  }
  return ForEachCpu(context, count, cost, body);
}

// Names from the first release.
inline constexpr auto& ParallelSteps = ParallelTasks;

}  // namespace tensord::kernels
