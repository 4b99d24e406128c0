// Runs a portable function object once per index, on either back end.
#pragma once

#include <absl/functional/function_ref.h>
#include <tbb/blocked_range.h>
#include <tbb/parallel_for.h>

#include "tensord/kernels/context.h"

namespace tensord::kernels {

// Defined in for_each.cuh. A family's .cu file instantiates it for its own function objects.
template <typename Body>
absl::Status ForEachCuda(Context& context, int64_t count, const Body& body);

// Calls `run(begin, end)` for pieces of [0, count), on several threads if it exceeds `grain`.
template <typename Run>
void ParallelRanges(int64_t count, int64_t grain, const Run& run) {
  if (count <= grain) return run(int64_t{0}, count);
  tbb::parallel_for(tbb::blocked_range<int64_t>(0, count, grain),
                    [&](const auto& range) { run(range.begin(), range.end()); });
}

// Calls `task(index)` for [0, count) on the CPU's threads. Each does about `cost` elements of work,
// which sets how they are shared out, and how often an interrupt is looked for.
absl::Status ParallelSteps(Context& context, int64_t count, int64_t cost,
                           absl::FunctionRef<void(int64_t)> task);

template <typename Body>
absl::Status ForEach(Context& context, int64_t count, const Body& body) {
  if (count == 0) return absl::OkStatus();
  if constexpr (kCudaBuilt) {
    if (context.backend() == Backend::kCuda) return ForEachCuda(context, count, body);
  }
  constexpr int64_t kStep = 1 << 22;
  for (int64_t first = 0; first < count; first += kStep) {
    if (first > 0) TD_RETURN_IF_ERROR(context.FinishStep());
    ParallelRanges(Min(kStep, count - first), 8192, [&](int64_t begin, int64_t end) {
      for (int64_t index = first + begin; index < first + end; ++index) body(index);
    });
  }
  return absl::OkStatus();
}

}  // namespace tensord::kernels
