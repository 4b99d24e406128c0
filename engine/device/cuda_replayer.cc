#include "tensord/engine/device/cuda_replayer.h"

#include <algorithm>
#include <map>

#include "tensord/kernels/cuda/launch_queue.h"

namespace tensord::engine {
namespace {

using kernels::CudaEvent;
using kernels::CudaStatus;

// The lane that work is given while it is being recorded. Its memory is one block that is never
// freed, and whatever a graph cannot hold fails.
class RecordingLane final : public Lane, private Memory {
 public:
  // `unlimited` stands in for the device's budget, which does not cover the block.
  RecordingLane(Budget& unlimited, kernels::CudaContext& context, cudaStream_t stream,
                std::span<char> block)
      : Memory(unlimited), context_(context), stream_(stream), block_(block) {}

  kernels::Backend backend() const override { return kernels::Backend::kCuda; }
  CUstream_st* stream() override { return stream_; }
  absl::Status Enqueue(const kernels::KernelLaunch& launch) override {
    return LaunchNow(stream_, launch);
  }
  absl::StatusOr<cublasContext*> Blas() override { return context_.BlasOn(stream_); }
  void* zeroed() override { return context_.zeroed(); }
  kernels::PhaseReport& report() override { return context_.report(); }
  Memory& memory() override { return *this; }

  absl::Status Upload(void* /*destination*/, const void* /*source*/, int64_t /*bytes*/) override {
    return Refuse("an upload");
  }
  absl::Status Transfer(void* /*destination*/, const ByteRows& /*source*/) override {
    return Refuse("a transfer");
  }
  absl::Status Wait() override { return Refuse("a wait"); }

 private:
  static absl::Status Refuse(const char* what) {
    return absl::AbortedError(absl::StrCat("a graph cannot hold ", what));
  }

  absl::StatusOr<void*> AllocateRaw(int64_t bytes) override {
    if (AlignedBytes(bytes) > std::ssize(block_)) return Refuse("so much memory");
    return std::exchange(block_, block_.subspan(AlignedBytes(bytes))).data();
  }
  void FreeRaw(void* /*data*/, int64_t /*bytes*/) override {}

  kernels::CudaContext& context_;
  CUstream_st* const stream_;
  std::span<char> block_;  // The part not yet allocated.
};

// The state of one key. Its work is timed a few times as plain launches and a few times as a graph.
// The timing uses CUDA events, so the host never waits for it.
struct Recording {
  void CollectTime() {
    float* best = std::exchange(pending, nullptr);
    float taken = 0;
    if (best != nullptr && CudaStatus(cudaEventElapsedTime(&taken, start.get(), stop.get())).ok()) {
      *best = std::min(*best, taken);
    }
  }

  void Decide() {
    if (replayed_ms >= launched_ms) graph.reset();
    start.reset();
    stop.reset();
    decided = true;
  }

  uint64_t last_use = 0;
  int trials = 0;
  bool decided = false;
  kernels::CudaGraphExec graph;
  CudaEvent start;
  CudaEvent stop;
  float* pending = nullptr;  // The field that the timing in progress will update.
  float launched_ms = 1e30F;
  float replayed_ms = 1e30F;
};

class CudaReplayer final : public Replayer {
 public:
  CudaReplayer(Lane& lane, kernels::CudaContext& context) : lane_(lane), context_(context) {}

  // One block holds what a graph allocates, and after it the fixed memory. The graphs of a lane run
  // one at a time, so they can all use it.
  std::span<char> FixedMemory() override {
    if (block_ == nullptr) block_ = kernels::AllocateOnDevice(2 * kMostBytes).value_or(nullptr);
    if (block_ == nullptr) return {};
    return {block_.get() + kMostBytes, kMostBytes};
  }

  absl::StatusOr<bool> Repeat(const std::string& key, Launcher launch) override {
    // Trials without the graph, and again with it. The first of each is not timed, since it loads
    // the kernels or uploads the graph.
    constexpr int kTrials = 4;
    Recording& recording = Find(key);
    bool timed = false;
    if (!recording.decided) {
      recording.CollectTime();
      const int trial = recording.trials++;
      if (trial == kTrials) recording.graph = Record(launch).value_or(nullptr);
      if (trial == 2 * kTrials || (trial == kTrials && recording.graph == nullptr)) {
        recording.Decide();
      }
      timed = trial % kTrials != 0;
    }
    const bool replays = recording.graph != nullptr;
    cudaStream_t stream = context_.stream();
    if (timed) TD_RETURN_IF_ERROR(Mark(recording.start));
    TD_RETURN_IF_ERROR(replays ? CudaStatus(cudaGraphLaunch(recording.graph.get(), stream))
                               : launch(lane_));
    if (timed) {
      TD_RETURN_IF_ERROR(Mark(recording.stop));
      recording.pending = replays ? &recording.replayed_ms : &recording.launched_ms;
    }
    return replays;
  }

 private:
  Recording& Find(const std::string& key) {
    constexpr size_t kMostRecordings = 64;
    Recording& recording = recordings_[key];
    recording.last_use = ++uses_;
    if (recordings_.size() > kMostRecordings) {
      recordings_.erase(std::ranges::min_element(
          recordings_, {}, [](const auto& other) { return other.second.last_use; }));
    }
    return recording;
  }

  absl::Status Mark(CudaEvent& event) {
    if (event == nullptr) {
      TD_ASSIGN_OR_RETURN(event, kernels::MakeEvent(cudaEventDefault));
    }
    return CudaStatus(cudaEventRecord(event.get(), context_.stream()));
  }

  // Captures on a separate stream, because other threads free stored tensors on the lane's stream.
  absl::StatusOr<kernels::CudaGraphExec> Record(Launcher launch) {
    if (stream_ == nullptr) {
      TD_ASSIGN_OR_RETURN(stream_, kernels::MakeStream());
    }
    if (FixedMemory().empty()) return absl::AbortedError("there is no memory for a graph");
    Budget unlimited(Budget::kUnlimited);
    RecordingLane recorder(unlimited, context_, stream_.get(), {block_.get(), kMostBytes});
    TD_RETURN_IF_ERROR(
        CudaStatus(cudaStreamBeginCapture(stream_.get(), cudaStreamCaptureModeRelaxed)));
    absl::Status status = launch(recorder);
    cudaGraph_t captured = nullptr;
    status.Update(CudaStatus(cudaStreamEndCapture(stream_.get(), &captured)));
    const kernels::CudaGraph graph(captured);
    TD_RETURN_IF_ERROR(status);
    return Instantiate(graph);
  }

  Lane& lane_;
  kernels::CudaContext& context_;
  std::map<std::string, Recording> recordings_;
  uint64_t uses_ = 0;
  // These are made at their first use.
  kernels::DeviceMemory block_;
  kernels::CudaStream stream_;
};

}  // namespace

std::unique_ptr<Replayer> MakeCudaReplayer(Lane& lane, kernels::CudaContext& context) {
  return std::make_unique<CudaReplayer>(lane, context);
}

}  // namespace tensord::engine
