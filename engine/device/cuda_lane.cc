#include "tensord/engine/device/cuda_lane.h"

#include "tensord/engine/device/cuda_checks.h"
#include "tensord/engine/device/cuda_replayer.h"
#include "tensord/engine/device/device.h"
#include "tensord/kernels/cuda/blas_library.h"

namespace tensord::engine {

using kernels::CudaStatus;

absl::StatusOr<std::unique_ptr<CudaLane>> CudaLane::Open(Budget& budget,
                                                         const CudaLaneOptions& options) {
  constexpr size_t kResultBytes = 1 << 20;
  std::unique_ptr<CudaLane> lane(new CudaLane(budget));
  TD_RETURN_IF_ERROR(CudaStatus(cudaGetDevice(&lane->ordinal_)));
  if (!options.stream) {
    // Lower numbers are more urgent, and CUDA clamps them to the GPU's range.
    TD_ASSIGN_OR_RETURN(lane->urgent_stream_, kernels::MakeStream(-1));
    TD_ASSIGN_OR_RETURN(lane->background_stream_, kernels::MakeStream());
  }
  TD_ASSIGN_OR_RETURN(lane->context_, kernels::CudaContext::Create(
                                          options.stream.value_or(lane->background_stream_.get()),
                                          options.context));
  TD_ASSIGN_OR_RETURN(lane->pinned_,
                      kernels::AllocatePinned(kResultBytes + options.upload_staging_bytes));
  char* const pinned = lane->pinned_.get();
  lane->staging_ = {{pinned, kResultBytes}, {pinned + kResultBytes, options.upload_staging_bytes}};
  if (options.replay) lane->replayer_ = MakeCudaReplayer(*lane, *lane->context_);
  return lane;
}

void CudaLane::Begin(const Interrupt& interrupt) {
  Lane::Begin(interrupt);
  staging_.uploads_used = 0;
  idle_work_ = nullptr;
  cudaSetDevice(ordinal_);
}

void CudaLane::SetUrgent(bool urgent) {
  if (context_->has_work()) context_->Wait().IgnoreError();
  context_->SetStream(urgent ? urgent_stream_.get() : background_stream_.get());
}

absl::Status CudaLane::Launch(const Kernel& kernel) {
  return context_->LaunchTogether([&] { return kernel(*this); });
}

absl::Status CudaLane::FinishMarkedPhase(std::span<const uint32_t> marks) {
  if (idle_work_ != nullptr) {
    stream();  // Launches any kernels that the context is holding back.
    (*std::exchange(idle_work_, nullptr))();
  }
  TD_RETURN_IF_ERROR(context_->FinishMarkedPhase(marks));
  return CheckInterrupt();
}

absl::Status CudaLane::Transfer(void* destination, const ByteRows& source) {
  if (!source.has_gaps()) {
    return CudaStatus(cudaMemcpyAsync(destination, source.first, source.bytes * source.count,
                                      cudaMemcpyDefault, stream()));
  }
  return CudaStatus(cudaMemcpy2DAsync(destination, source.bytes, source.first, source.stride,
                                      source.bytes, source.count, cudaMemcpyDefault, stream()));
}

// Sizes are rounded up so that more requests match a block in the context's cache.
absl::StatusOr<void*> CudaLane::AllocateRaw(int64_t bytes) {
  TD_ASSIGN_OR_RETURN(kernels::Buffer buffer, context_->Allocate(AlignedBytes(bytes)));
  return buffer.release();
}

absl::StatusOr<std::unique_ptr<Device>> OpenCudaDevice(int ordinal, const DeviceOptions& options) {
  constexpr int kLanes = 8;
  // The driver reads this when it starts. By default it has 8 hardware queues, and streams that
  // share one wait for each other.
  setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);
  TD_ASSIGN_OR_RETURN(const int count, CountGpus());
  if (ordinal >= count) return Invalid("expected a GPU from 0 to ", count - 1, ", got ", ordinal);
  TD_RETURN_IF_ERROR(CudaStatus(cudaSetDevice(ordinal)));
  cudaDeviceProp properties = {};
  TD_RETURN_IF_ERROR(CudaStatus(cudaGetDeviceProperties(&properties, ordinal)));
  size_t free = 0;
  size_t total = 0;
  TD_RETURN_IF_ERROR(CudaStatus(cudaMemGetInfo(&free, &total)));

  kernels::CudaPool pool;
  if (options.memory_pool) {
    // The pool keeps all freed memory, so that a repeated request never waits for the driver.
    TD_ASSIGN_OR_RETURN(pool, kernels::MakeCudaPool(UINT64_MAX));
  }
  auto device = std::make_unique<Device>(
      properties.name, options.memory_limit.value_or(free / 10 * 9), MakeCudaMapper(ordinal));
  device->ordinal = ordinal;
  const CudaLaneOptions each = {.context = {.graphs = options.graphs, .pool = pool, .poll = true},
                                .replay = options.graphs && options.replay,
                                .upload_staging_bytes = 4 << 20};
  for (int i = 0; i < kLanes; ++i) {
    TD_ASSIGN_OR_RETURN(std::unique_ptr<CudaLane> lane, CudaLane::Open(device->budget(), each));
    if (i == 0) TD_RETURN_IF_ERROR(CheckRunsKernels(*lane, properties));
    TD_RETURN_IF_ERROR(lane->Wait());
    device->lanes().Add(std::move(lane));
  }
  TD_RETURN_IF_ERROR(LoadAllKernels());
  // Loading cuBLAS takes half a second and cannot be interrupted, so do it before any request. A
  // failure is ignored, since only matrix products need the library.
  kernels::BlasLibrary::Load().IgnoreError();
  return device;
}

}  // namespace tensord::engine
