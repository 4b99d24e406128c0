#include <type_traits>

#include "tensord/kernels/cuda_status.h"
#include "tensord/kernels/matrix/blas_status.h"
#include "tensord/server/device/block_cache.h"
#include "tensord/server/device/cuda_checks.h"
#include "tensord/server/device/device.h"
#include "tensord/server/device/launch_queue.h"
#include "tensord/server/device/replayer.h"

namespace tensord::server {
namespace {

using kernels::BlasStatus;
using kernels::CudaStatus;
using Pool = std::shared_ptr<std::remove_pointer_t<cudaMemPool_t>>;

constexpr int kLanes = 8;
constexpr size_t kBlasWorkspaceBytes = 32 << 20;  // What cuBLAS asks for on Hopper.

// Pinned, and mapped into the device's address space.
struct HostMemory {
  alignas(kernels::Context::kAlignment) char staging[1 << 20];
  char upload_staging[4 << 20];
  kernels::StepReport report;
};

class CudaLane final : public Lane {
 public:
  CudaLane(Budget& budget, int ordinal, Pool pool, bool graphs)
      : Lane(budget), ordinal_(ordinal), pool_(std::move(pool)), graphs_(graphs) {}

  ~CudaLane() override {
    if (stream_ == nullptr) return;
    blocks_.Clear([&](void* block) { FreeOnDevice(block); });
    cudaStreamSynchronize(stream_);
    if (blas_ != nullptr) cublasDestroy(blas_);
    cudaFree(blas_workspace_);
    cudaFree(replay_memory_);
    if (capture_stream_ != nullptr) cudaStreamDestroy(capture_stream_);
    cudaFree(zeroed_);
    cudaFreeHost(host_);
    cudaStreamDestroy(stream_);
  }

  absl::Status Open() {
    TD_RETURN_IF_ERROR(CudaStatus(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking)));
    launches_ = std::make_unique<LaunchQueue>(stream_);
    TD_RETURN_IF_ERROR(CudaStatus(cudaHostAlloc(&host_, sizeof(HostMemory), cudaHostAllocMapped)));
    TD_RETURN_IF_ERROR(CudaStatus(cudaMalloc(&zeroed_, kZeroedBytes)));
    return CudaStatus(cudaMemsetAsync(zeroed_, 0, kZeroedBytes, stream()));
  }

  kernels::Backend backend() const override { return kernels::Backend::kCuda; }
  CUstream_st* stream() override {
    launches_->Flush();
    gathers_ = false;
    busy_ = true;
    return capturing_ ? capture_stream_ : stream_;
  }
  absl::Status Enqueue(const kernels::KernelLaunch& launch) override {
    busy_ = true;
    if (gathers_) return launches_->Add(launch);
    TD_RETURN_IF_ERROR(launches_->Finish());
    return LaunchNow(stream(), launch);
  }
  absl::Status Launch(const Kernel& kernel) override {
    absl::Status status = kernel(*this);
    status.Update(launches_->Finish());
    gathers_ = false;
    return status;
  }
  void* zeroed() override { return zeroed_; }
  kernels::StepReport& report() override { return host().report; }
  std::span<char> staging() override { return host().staging; }
  std::span<char> upload_staging() override { return host().upload_staging; }

  void Begin(const Interrupt& interrupt) override {
    Lane::Begin(interrupt);
    cudaSetDevice(ordinal_);
  }

  absl::StatusOr<cublasContext*> Blas() override {
    if (blas_workspace_ == nullptr) {
      TD_RETURN_IF_ERROR(CudaStatus(cudaMalloc(&blas_workspace_, kBlasWorkspaceBytes)));
    }
    if (blas_ == nullptr) {
      TD_RETURN_IF_ERROR(BlasStatus(cublasCreate(&blas_)));
      // Half types compute in f32 throughout.
      cublasSetMathMode(blas_, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION);
    }
    // Setting the stream resets the workspace.
    TD_RETURN_IF_ERROR(BlasStatus(cublasSetStream(blas_, stream())));
    TD_RETURN_IF_ERROR(BlasStatus(cublasSetWorkspace(blas_, blas_workspace_, kBlasWorkspaceBytes)));
    return blas_;
  }

  bool can_replay() const override { return graphs_; }
  // One block holds what a graph allocates, and after it the fixed memory.
  std::span<char> FixedMemory() override {
    if (replay_memory_ == nullptr) {
      void* memory = nullptr;
      if (!CudaStatus(cudaMalloc(&memory, 2 * kReplayBytes)).ok()) return {};
      replay_memory_ = static_cast<char*>(memory);
    }
    return {replay_memory_ + kReplayBytes, kReplayBytes};
  }
  absl::StatusOr<bool> Repeat(const std::string& key,
                              absl::FunctionRef<absl::Status()> launch) override {
    absl::StatusOr<bool> replayed =
        replayer_.Repeat(stream(), key, launch, [&] { return Capture(launch); });
    busy_ = true;  // `launch` may have waited before the replayer queued its last event.
    return replayed;
  }

  absl::Status Upload(void* destination, const void* source, int64_t bytes) override {
    if (capturing_) return absl::AbortedError("a graph cannot hold an upload");
    return CudaStatus(cudaMemcpyAsync(destination, source, bytes, cudaMemcpyDefault, stream()));
  }

  absl::Status Transfer(void* destination, const Runs& source) override {
    if (source.count == 1 || source.bytes == source.stride) {
      return CudaStatus(cudaMemcpyAsync(destination, source.first, source.bytes * source.count,
                                        cudaMemcpyDefault, stream()));
    }
    return CudaStatus(cudaMemcpy2DAsync(destination, source.bytes, source.first, source.stride,
                                        source.bytes, source.count, cudaMemcpyDefault, stream()));
  }

  // Even on an idle stream, synchronising takes a twentieth of a small request's time.
  absl::Status Wait() override {
    if (capturing_) return absl::AbortedError("a graph cannot hold a wait");
    absl::Status status = launches_->Finish();
    gathers_ = graphs_;
    if (busy_.exchange(false)) status.Update(CudaStatus(cudaStreamSynchronize(stream_)));
    return status;
  }

  void Recover() override {
    CudaStatus(cudaMemsetAsync(zeroed_, 0, kZeroedBytes, stream())).IgnoreError();
    Lane::Recover();
  }

 private:
  HostMemory& host() { return *static_cast<HostMemory*>(host_); }

  // On a stream of its own, because other threads free stored tensors on the lane's. The graphs of
  // a lane run one at a time, so they all take their memory from one block.
  absl::StatusOr<CudaGraph> Capture(absl::FunctionRef<absl::Status()> launch) {
    if (capture_stream_ == nullptr) {
      TD_RETURN_IF_ERROR(
          CudaStatus(cudaStreamCreateWithFlags(&capture_stream_, cudaStreamNonBlocking)));
    }
    if (FixedMemory().empty()) return absl::AbortedError("no memory for a graph");
    TD_RETURN_IF_ERROR(
        CudaStatus(cudaStreamBeginCapture(capture_stream_, cudaStreamCaptureModeRelaxed)));
    capturing_ = true;
    replay_bytes_ = 0;
    absl::Status status = launch();
    capturing_ = false;
    cudaGraph_t captured = nullptr;
    status.Update(CudaStatus(cudaStreamEndCapture(capture_stream_, &captured)));
    CudaGraph graph(captured);
    TD_RETURN_IF_ERROR(status);
    return graph;
  }

  absl::StatusOr<void*> AllocateRaw(int64_t bytes) override {
    if (capturing_) {
      if (bytes > kReplayBytes - replay_bytes_) return absl::AbortedError("too much for a graph");
      return replay_memory_ + std::exchange(replay_bytes_, replay_bytes_ + bytes);
    }
    void* data = blocks_.Take(bytes);
    if (data != nullptr) return data;
    busy_ = true;
    TD_RETURN_IF_ERROR(CudaStatus(pool_ != nullptr
                                      ? cudaMallocFromPoolAsync(&data, bytes, pool_.get(), stream_)
                                      : cudaMalloc(&data, bytes)));
    return data;
  }

  // Any thread may drop the last reference to a stored tensor.
  void FreeRaw(void* data, int64_t bytes) override {
    const char* replay_memory = replay_memory_;
    if (replay_memory != nullptr && data >= replay_memory && data < replay_memory + kReplayBytes) {
      return;
    }
    blocks_.Keep(data, bytes, [&](void* block) { FreeOnDevice(block); });
  }

  void FreeOnDevice(void* data) {
    cudaSetDevice(ordinal_);
    launches_->Flush();
    if (pool_ != nullptr) return CudaStatus(cudaFreeAsync(data, stream_)).IgnoreError();
    CudaStatus(cudaStreamSynchronize(stream_)).IgnoreError();
    CudaStatus(cudaFree(data)).IgnoreError();
  }

  const int ordinal_;
  const Pool pool_;  // Null on a GPU that has none.
  const bool graphs_;
  cudaStream_t stream_ = nullptr;
  std::unique_ptr<LaunchQueue> launches_;
  // Only the kernels that an idle stream starts with make a graph. Later launches are hidden
  // behind the work before them.
  bool gathers_ = false;
  BlockCache blocks_;
  std::atomic<bool> busy_ = false;
  void* host_ = nullptr;
  void* zeroed_ = nullptr;

  // The rest are made at their first use.
  cublasHandle_t blas_ = nullptr;
  void* blas_workspace_ = nullptr;
  Replayer replayer_;
  cudaStream_t capture_stream_ = nullptr;
  std::atomic<char*> replay_memory_ = nullptr;
  int64_t replay_bytes_ = 0;
  bool capturing_ = false;
};

// A pool that keeps what is freed, so that a repeated request never waits for the driver.
absl::StatusOr<Pool> MakePool(int ordinal) {
  cudaMemPoolProps properties = {};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location = {cudaMemLocationTypeDevice, ordinal};
  cudaMemPool_t handle = nullptr;
  TD_RETURN_IF_ERROR(CudaStatus(cudaMemPoolCreate(&handle, &properties)));
  Pool pool(handle, cudaMemPoolDestroy);
  uint64_t keep = UINT64_MAX;
  TD_RETURN_IF_ERROR(
      CudaStatus(cudaMemPoolSetAttribute(handle, cudaMemPoolAttrReleaseThreshold, &keep)));
  return pool;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Device>> OpenCudaDevice(int ordinal, const DeviceOptions& options) {
  TD_ASSIGN_OR_RETURN(const int count, CountGpus());
  if (ordinal >= count) return Invalid("expected a GPU from 0 to ", count - 1, ", got ", ordinal);
  TD_RETURN_IF_ERROR(CudaStatus(cudaSetDevice(ordinal)));
  cudaDeviceProp properties = {};
  TD_RETURN_IF_ERROR(CudaStatus(cudaGetDeviceProperties(&properties, ordinal)));
  size_t free = 0;
  size_t total = 0;
  TD_RETURN_IF_ERROR(CudaStatus(cudaMemGetInfo(&free, &total)));

  Pool pool;
  if (options.memory_pool && properties.memoryPoolsSupported != 0) {
    TD_ASSIGN_OR_RETURN(pool, MakePool(ordinal));
  }
  auto device = std::make_unique<Device>(
      properties.name, options.memory_limit.value_or(free / 10 * 9), MakeCudaMapper(ordinal));
  for (int i = 0; i < kLanes; ++i) {
    auto lane = std::make_unique<CudaLane>(device->budget(), ordinal, pool, options.graphs);
    TD_RETURN_IF_ERROR(lane->Open());
    if (i == 0) TD_RETURN_IF_ERROR(CheckRunsKernels(*lane, properties));
    device->lanes().Add(std::move(lane));
  }
  return device;
}

}  // namespace tensord::server
