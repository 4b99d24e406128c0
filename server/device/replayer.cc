#include "tensord/server/device/replayer.h"

#include <algorithm>

#include "tensord/kernels/cuda_status.h"

namespace tensord::server {
namespace {

using kernels::CudaStatus;

constexpr size_t kMostEntries = 64;
// Of each kind. The first is not timed: it loads the kernels, or uploads the graph.
constexpr int kTrialRuns = 4;

absl::Status Record(CudaEvent& event, cudaStream_t stream) {
  if (event == nullptr) {
    cudaEvent_t created = nullptr;
    TD_RETURN_IF_ERROR(CudaStatus(cudaEventCreate(&created)));
    event.reset(created);
  }
  return CudaStatus(cudaEventRecord(event.get(), stream));
}

}  // namespace

void Replayer::Entry::CollectTime() {
  float* best = std::exchange(pending, nullptr);
  float taken = 0;
  if (best != nullptr && CudaStatus(cudaEventElapsedTime(&taken, start.get(), stop.get())).ok()) {
    *best = std::min(*best, taken);
  }
}

void Replayer::Entry::Decide() {
  if (replayed_ms >= launched_ms) graph.reset();
  start.reset();
  stop.reset();
  decided = true;
}

Replayer::Entry& Replayer::Find(const std::string& key) {
  Entry& entry = entries_[key];
  entry.last_use = ++uses_;
  if (entries_.size() > kMostEntries) {
    entries_.erase(std::ranges::min_element(
        entries_, {}, [](const auto& other) { return other.second.last_use; }));
  }
  return entry;
}

absl::StatusOr<bool> Replayer::Repeat(cudaStream_t stream, const std::string& key,
                                      absl::FunctionRef<absl::Status()> launch,
                                      absl::FunctionRef<absl::StatusOr<CudaGraph>()> capture) {
  Entry& entry = Find(key);
  bool timed = false;
  if (!entry.decided) {
    entry.CollectTime();
    const int run = entry.runs++;
    if (run == kTrialRuns) {
      const absl::StatusOr<CudaGraph> captured = capture();
      if (captured.ok()) entry.graph = Instantiate(*captured).value_or(nullptr);
    }
    if (run == 2 * kTrialRuns || (run == kTrialRuns && entry.graph == nullptr)) entry.Decide();
    timed = run % kTrialRuns != 0;
  }
  const bool replays = entry.graph != nullptr;
  if (timed) TD_RETURN_IF_ERROR(Record(entry.start, stream));
  TD_RETURN_IF_ERROR(replays ? CudaStatus(cudaGraphLaunch(entry.graph.get(), stream)) : launch());
  if (timed) {
    TD_RETURN_IF_ERROR(Record(entry.stop, stream));
    entry.pending = replays ? &entry.replayed_ms : &entry.launched_ms;
  }
  return replays;
}

}  // namespace tensord::server
