#include <type_traits>

#include "tensord/kernels/cuda_status.h"
#include "tensord/server/device/device.h"

namespace tensord::server {
namespace {

using kernels::CudaStatus;
using Pool = std::shared_ptr<std::remove_pointer_t<cudaMemPool_t>>;

constexpr int kLanes = 8;

// Pinned, and mapped into the device's address space.
struct HostMemory {
  alignas(kernels::Context::kAlignment) char staging[1 << 20];
  kernels::StepReport report;
};

class CudaLane final : public Lane {
 public:
  CudaLane(Budget& budget, int ordinal, Pool pool)
      : Lane(budget), ordinal_(ordinal), pool_(std::move(pool)) {}

  ~CudaLane() override {
    if (stream_ == nullptr) return;
    cudaStreamSynchronize(stream_);
    cudaFree(zeroed_);
    cudaFreeHost(host_);
    cudaStreamDestroy(stream_);
  }

  absl::Status Open() {
    TD_RETURN_IF_ERROR(CudaStatus(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking)));
    TD_RETURN_IF_ERROR(CudaStatus(cudaHostAlloc(&host_, sizeof(HostMemory), cudaHostAllocMapped)));
    TD_RETURN_IF_ERROR(CudaStatus(cudaMalloc(&zeroed_, kZeroedBytes)));
    return CudaStatus(cudaMemsetAsync(zeroed_, 0, kZeroedBytes, stream()));
  }

  kernels::Backend backend() const override { return kernels::Backend::kCuda; }
  CUstream_st* stream() override {
    busy_ = true;
    return stream_;
  }
  void* zeroed() override { return zeroed_; }
  kernels::StepReport& report() override { return host().report; }
  std::span<char> staging() override { return host().staging; }

  void Begin(const Interrupt& interrupt) override {
    Lane::Begin(interrupt);
    cudaSetDevice(ordinal_);
  }

  absl::Status Upload(void* destination, const void* source, int64_t bytes) override {
    return CudaStatus(cudaMemcpyAsync(destination, source, bytes, cudaMemcpyDefault, stream()));
  }

  absl::Status Download(void* destination, const Runs& source) override {
    if (source.count == 1 || source.bytes == source.stride) {
      return CudaStatus(cudaMemcpyAsync(destination, source.first, source.bytes * source.count,
                                        cudaMemcpyDeviceToHost, stream()));
    }
    return CudaStatus(cudaMemcpy2DAsync(destination, source.bytes, source.first, source.stride,
                                        source.bytes, source.count, cudaMemcpyDeviceToHost,
                                        stream()));
  }

  // Even on an idle stream, synchronising takes a twentieth of a small request's time.
  absl::Status Wait() override {
    return busy_.exchange(false) ? CudaStatus(cudaStreamSynchronize(stream_)) : absl::OkStatus();
  }

  void Recover() override {
    CudaStatus(cudaMemsetAsync(zeroed_, 0, kZeroedBytes, stream())).IgnoreError();
    Lane::Recover();
  }

 private:
  HostMemory& host() { return *static_cast<HostMemory*>(host_); }

  absl::StatusOr<void*> AllocateRaw(int64_t bytes) override {
    void* data = nullptr;
    TD_RETURN_IF_ERROR(CudaStatus(cudaMallocFromPoolAsync(&data, bytes, pool_.get(), stream())));
    return data;
  }

  // Any thread may drop the last reference to a stored tensor.
  void FreeRaw(void* data) override {
    cudaSetDevice(ordinal_);
    CudaStatus(cudaFreeAsync(data, stream_)).IgnoreError();
  }

  const int ordinal_;
  const Pool pool_;
  cudaStream_t stream_ = nullptr;
  std::atomic<bool> busy_ = false;
  void* host_ = nullptr;
  void* zeroed_ = nullptr;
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

absl::StatusOr<std::unique_ptr<Device>> OpenCudaDevice(int ordinal,
                                                       std::optional<int64_t> memory_limit) {
  int count = 0;
  if (const absl::Status found = CudaStatus(cudaGetDeviceCount(&count)); !found.ok()) {
    return absl::UnavailableError(absl::StrCat("no usable GPU (", found.message(), ")"));
  }
  if (ordinal >= count) return Invalid("expected a GPU from 0 to ", count - 1, ", got ", ordinal);
  TD_RETURN_IF_ERROR(CudaStatus(cudaSetDevice(ordinal)));
  cudaDeviceProp properties = {};
  TD_RETURN_IF_ERROR(CudaStatus(cudaGetDeviceProperties(&properties, ordinal)));
  size_t free = 0;
  size_t total = 0;
  TD_RETURN_IF_ERROR(CudaStatus(cudaMemGetInfo(&free, &total)));

  TD_ASSIGN_OR_RETURN(const Pool pool, MakePool(ordinal));
  auto device = std::make_unique<Device>(properties.name, memory_limit.value_or(free / 10 * 9));
  for (int i = 0; i < kLanes; ++i) {
    auto lane = std::make_unique<CudaLane>(device->budget(), ordinal, pool);
    TD_RETURN_IF_ERROR(lane->Open());
    device->AddLane(std::move(lane));
  }
  return device;
}

}  // namespace tensord::server
