#include "tensord/cli/bench_load.h"

#include <sys/prctl.h>

#include <algorithm>
#include <cmath>
#include <latch>
#include <thread>

#include "tensord/core/mutex.h"

namespace tensord::cli {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

// The least value that this share of them does not exceed.
double Quantile(std::vector<float>& values, double share) {
  if (values.empty()) return 0;
  const auto rank = static_cast<int64_t>(std::ceil(share * static_cast<double>(values.size()))) - 1;
  std::ranges::nth_element(values, values.begin() + rank);
  return values[rank];
}

class Tally {
 public:
  void Add(const Answer& answer, Clock::time_point due) {
    const std::chrono::duration<float, std::micro> latency = answer.received - due;
    const MutexLock lock(mutex_);
    ++sums_.requests;
    if (!answer.status.ok()) {
      ++sums_.errors[answer.status.code()];
      // A wrong answer matters more than a refusal that came before it.
      if (sums_.first_error.ok() || absl::IsDataLoss(answer.status))
        sums_.first_error = answer.status;
      error_latencies_.push_back(latency.count());
      return;
    }
    latencies_.push_back(latency.count());
    sums_.queue_us += static_cast<double>(answer.timings.queue_ns()) / 1e3;
    sums_.copy_us += static_cast<double>(answer.timings.copy_ns()) / 1e3;
    sums_.compute_us += static_cast<double>(answer.timings.compute_ns()) / 1e3;
    sums_.decode_us += static_cast<double>(answer.timings.decode_ns()) / 1e3;
    sums_.resize_us += static_cast<double>(answer.timings.resize_ns()) / 1e3;
    sums_.model_us += static_cast<double>(answer.timings.model_ns()) / 1e3;
    sums_.batched_requests += answer.timings.batched_requests();
  }

  LoadResult Result(Seconds elapsed) {
    const MutexLock lock(mutex_);
    LoadResult result = sums_;
    const auto succeeded = static_cast<double>(latencies_.size());
    for (double* sum : {&result.queue_us, &result.copy_us, &result.compute_us, &result.decode_us,
                        &result.resize_us, &result.model_us, &result.batched_requests}) {
      *sum /= std::max(succeeded, 1.0);
    }
    result.requests_per_second = succeeded / elapsed.count();
    result.p50_us = Quantile(latencies_, 0.5);
    result.p99_us = Quantile(latencies_, 0.99);
    result.p999_us = Quantile(latencies_, 0.999);
    result.error_p50_us = Quantile(error_latencies_, 0.5);
    return result;
  }

 private:
  Mutex mutex_;
  LoadResult sums_ ABSL_GUARDED_BY(mutex_);
  std::vector<float> latencies_ ABSL_GUARDED_BY(mutex_);
  std::vector<float> error_latencies_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

absl::StatusOr<LoadResult> RunLoad(const LoadPlan& plan,
                                   const std::function<absl::StatusOr<Caller>()>& new_caller) {
  std::vector<Caller> callers;
  for (int i = 0; i < plan.callers; ++i) {
    TD_ASSIGN_OR_RETURN(callers.emplace_back(), new_caller());
    TD_RETURN_IF_ERROR(callers.back()().status);
  }
  const auto scheduled =
      static_cast<int64_t>(std::ceil(plan.per_second.value_or(0) * Seconds(plan.duration).count()));
  std::atomic<int64_t> next = 0;
  Tally tally;
  Clock::time_point start;
  std::latch started(1);
  const auto send = [&](const Caller& call) {
    int64_t own_next = &call - callers.data();
    prctl(PR_SET_TIMERSLACK, 1);  // By default a sleep may run 50 us over.
    started.wait();
    do {
      Clock::time_point due = Clock::now();
      if (plan.per_second) {
        const int64_t number =
            plan.cameras ? std::exchange(own_next, own_next + plan.callers) : next++;
        if (number >= scheduled) return;
        due = start + std::chrono::duration_cast<Clock::duration>(
                          Seconds(static_cast<double>(number) / *plan.per_second));
        std::this_thread::sleep_until(due);
      }
      tally.Add(call(), due);
    } while (Clock::now() - start < plan.duration);
  };
  {
    std::vector<std::jthread> threads;
    threads.reserve(callers.size());
    for (const Caller& caller : callers) threads.emplace_back(send, std::cref(caller));
    start = Clock::now();
    started.count_down();
  }
  LoadResult result = tally.Result(std::max<Seconds>(Clock::now() - start, plan.duration));
  result.unsent = std::max<int64_t>(scheduled - result.requests, 0);
  return result;
}

}  // namespace tensord::cli
