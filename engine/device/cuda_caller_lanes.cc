#include <list>
#include <map>

#include <absl/cleanup/cleanup.h>

#include "tensord/core/mutex.h"
#include "tensord/engine/device/caller_lanes.h"
#include "tensord/engine/device/cuda_checks.h"
#include "tensord/engine/device/cuda_lane.h"
#include "tensord/kernels/cuda/driver.h"

namespace tensord::engine {
namespace {

using kernels::CudaStatus;

// Calls `work` with this GPU as the thread's current one. The old one is restored through the
// driver, since cudaSetDevice() would give the process a context on a GPU that it may never use.
absl::Status WithGpu(int ordinal, absl::FunctionRef<absl::Status()> work) {
  static const auto& gpus = *new absl::StatusOr<int>(CountGpus());
  TD_RETURN_IF_ERROR(gpus.status());
  static const auto& get =
      *new auto(kernels::DriverFunction<decltype(cuCtxGetCurrent)>("cuCtxGetCurrent"));
  static const auto& set =
      *new auto(kernels::DriverFunction<decltype(cuCtxSetCurrent)>("cuCtxSetCurrent"));
  TD_RETURN_IF_ERROR(get.status());
  TD_RETURN_IF_ERROR(set.status());
  CUcontext old = nullptr;
  (*get)(&old);
  const absl::Cleanup restore = [old] { (*set)(old); };
  TD_RETURN_IF_ERROR(CudaStatus(cudaSetDevice(ordinal)));
  return work();
}

// A lane keeps scratch memory that its queued work may still be using. So it can move to another
// stream only once that work is complete.
struct CallerLane {
  bool IsComplete() const { return !under_way || cudaEventQuery(last_work.get()) == cudaSuccess; }

  int ordinal;
  std::unique_ptr<CudaLane> lane;
  kernels::CudaEvent last_work;
  // A stream's handle can be reused once it is destroyed, but its id cannot.
  unsigned long long stream_id = 0;
  bool under_way = false;
};

// The lanes that no call is using. They are never destroyed, since CUDA may be gone by the time the
// process exits.
class CallerLanes {
 public:
  // Returns a list of one lane, so that giving it back allocates nothing.
  absl::StatusOr<std::list<CallerLane>> Take(int ordinal, cudaStream_t stream) {
    unsigned long long id = 0;
    TD_RETURN_IF_ERROR(CudaStatus(cudaStreamGetId(stream, &id)));
    std::list<CallerLane> taken;
    const MutexLock lock(mutex_);
    auto found = std::ranges::find_if(idle_, [&](const CallerLane& idle) {
      return idle.ordinal == ordinal && idle.stream_id == id;
    });
    if (found == idle_.end()) {
      found = std::ranges::find_if(idle_, [&](const CallerLane& idle) {
        return idle.ordinal == ordinal && idle.IsComplete();
      });
    }
    if (found != idle_.end()) {
      taken.splice(taken.end(), idle_, found);
      taken.front().lane->context().SetStream(stream);
    } else {
      TD_ASSIGN_OR_RETURN(taken.emplace_back(), Open(ordinal, stream));
    }
    taken.front().stream_id = id;
    return taken;
  }

  void GiveBack(std::list<CallerLane>& taken) {
    const MutexLock lock(mutex_);
    idle_.splice(idle_.begin(), taken);
  }

 private:
  absl::StatusOr<CallerLane> Open(int ordinal, cudaStream_t stream)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    // The caller's framework cannot use memory that this pool caches, so the cache is small.
    constexpr uint64_t kKeptBytes = 256 << 20;
    const auto known = pools_.find(ordinal);
    TD_ASSIGN_OR_RETURN(const kernels::CudaPool pool,
                        known != pools_.end() ? known->second : kernels::MakeCudaPool(kKeptBytes));
    CallerLane opened = {ordinal};
    TD_ASSIGN_OR_RETURN(opened.last_work, kernels::MakeEvent(cudaEventDisableTiming));
    TD_ASSIGN_OR_RETURN(opened.lane,
                        CudaLane::Open(budget_, {.context = {.pool = pool}, .stream = stream}));
    if (known == pools_.end()) {
      cudaDeviceProp properties = {};
      TD_RETURN_IF_ERROR(CudaStatus(cudaGetDeviceProperties(&properties, ordinal)));
      TD_RETURN_IF_ERROR(CheckRunsKernels(*opened.lane, properties));
      pools_[ordinal] = pool;
    }
    return opened;
  }

  Budget budget_{Budget::kUnlimited};
  Mutex mutex_;
  std::list<CallerLane> idle_ ABSL_GUARDED_BY(mutex_);  // The last one used is first.
  std::map<int, kernels::CudaPool> pools_ ABSL_GUARDED_BY(mutex_);
};

absl::Status CheckNotCapturing(cudaStream_t stream) {
  cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
  TD_RETURN_IF_ERROR(CudaStatus(cudaStreamIsCapturing(stream, &capture)));
  if (capture == cudaStreamCaptureStatusNone) return absl::OkStatus();
  return absl::FailedPreconditionError(
      "the stream is capturing a CUDA graph, which cannot hold tensord's ops; call them after the "
      "graph has been replayed");
}

}  // namespace

absl::Status OnCallerStream(int ordinal, CUstream_st* stream, LaneWork work) {
  static CallerLanes& lanes = *new CallerLanes;
  return WithGpu(ordinal, [&]() -> absl::Status {
    TD_RETURN_IF_ERROR(CheckNotCapturing(stream));
    TD_ASSIGN_OR_RETURN(std::list<CallerLane> taken, lanes.Take(ordinal, stream));
    CallerLane& own = taken.front();
    const absl::Cleanup give_back = [&] {
      own.under_way = own.lane->context().has_work();
      if (own.under_way) CudaStatus(cudaEventRecord(own.last_work.get(), stream)).IgnoreError();
      lanes.GiveBack(taken);
    };
    return work(*own.lane);
  });
}

absl::StatusOr<std::shared_ptr<void>> AllocateOnGpu(int ordinal, int64_t bytes) {
  kernels::DeviceMemory memory;
  TD_RETURN_IF_ERROR(WithGpu(ordinal, [&]() -> absl::Status {
    TD_ASSIGN_OR_RETURN(memory, kernels::AllocateOnDevice(std::max<int64_t>(bytes, 1)));
    return absl::OkStatus();
  }));
  return std::shared_ptr<void>(memory.release(), [ordinal](void* data) {
    WithGpu(ordinal, [data] { return CudaStatus(cudaFree(data)); }).IgnoreError();
  });
}

}  // namespace tensord::engine
