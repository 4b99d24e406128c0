#pragma once

#include "tensord/core/mutex.h"
#include "tensord/server/api/inference/models.h"

namespace tensord::server {

// Cumulative counts and times of each model's requests. Thread-safe.
class Statistics {
 public:
  explicit Statistics(const Runtime& runtime) : runtime_(runtime) {}

  void Record(const std::string& model, const absl::StatusOr<engine::Outcome>& outcome,
              std::chrono::nanoseconds elapsed) {
    const MutexLock lock(mutex_);
    if (!models_.contains(model)) ForgetUnregistered();
    Counts& counts = models_[model];
    const auto now = std::chrono::system_clock::now().time_since_epoch();
    counts.last = std::chrono::duration_cast<std::chrono::milliseconds>(now);
    inference::InferStatistics& times = counts.times;
    if (!outcome.ok()) return Add(times.mutable_fail(), elapsed);
    counts.runs += 1.0 / outcome->batched_requests;
    Add(times.mutable_success(), elapsed);
    Add(times.mutable_queue(), outcome->queue_time);
    Add(times.mutable_compute_input(), outcome->copy_time - outcome->fetch_time);
    Add(times.mutable_compute_infer(), outcome->compute_time);
    Add(times.mutable_compute_output(), outcome->fetch_time);
  }

  inference::ModelStatistics Of(const std::string& model) const {
    inference::ModelStatistics statistics;
    statistics.set_name(model);
    statistics.set_version(kModelVersion);
    const MutexLock lock(mutex_);
    const auto found = models_.find(model);
    if (found == models_.end()) return statistics;
    const Counts& counts = found->second;
    statistics.set_last_inference(counts.last.count());
    statistics.set_inference_count(counts.times.success().count());
    statistics.set_execution_count(std::llround(counts.runs));
    *statistics.mutable_inference_stats() = counts.times;
    return statistics;
  }

 private:
  struct Counts {
    inference::InferStatistics times;
    double runs = 0;  // A request in a batch of n counts as 1/n of a run.
    std::chrono::milliseconds last{};
  };

  static void Add(inference::StatisticDuration* total, std::chrono::nanoseconds time) {
    total->set_count(total->count() + 1);
    total->set_ns(total->ns() + time.count());
  }

  void ForgetUnregistered() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    std::erase_if(models_,
                  [&](const auto& named) { return !Model::Find(runtime_, named.first, "").ok(); });
  }

  const Runtime& runtime_;
  mutable Mutex mutex_;
  std::map<std::string, Counts> models_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace tensord::server
