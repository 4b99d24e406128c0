#include "tensord/kernels/cuda_context.h"

#include <chrono>

#include "tensord/kernels/cuda/blas_library.h"
#include "tensord/kernels/cuda/block_cache.h"
#include "tensord/kernels/cuda/driver.h"
#include "tensord/kernels/cuda/launch_queue.h"

namespace tensord::kernels {
namespace {

// The host memory that the GPU writes to.
struct Mailbox {
  PhaseReport report;
  uint32_t end_of_work;  // A mark that the stream itself sets.
};

// Returns whether the GPU set all the marks within a short time. It sets none after a kernel has
// failed, so a caller that gets false must wait for the stream.
bool PollMarks(std::span<const uint32_t> marks) {
  constexpr std::chrono::microseconds kLongestPoll(200);
  const auto give_up = std::chrono::steady_clock::now() + kLongestPoll;
  for (const volatile uint32_t& mark : marks) {
    while (mark == Context::kUnmarked) {
      if (std::chrono::steady_clock::now() > give_up) return false;
    }
  }
  std::atomic_thread_fence(std::memory_order_acquire);
  return true;
}

}  // namespace

struct CudaContext::State {
  // Without a pool, this waits for the stream.
  void FreeOnDevice(void* data) {
    cudaSetDevice(ordinal);
    launches.Flush();
    if (pool != nullptr) return CudaStatus(cudaFreeAsync(data, stream)).IgnoreError();
    CudaStatus(cudaStreamSynchronize(stream)).IgnoreError();
    CudaStatus(cudaFree(data)).IgnoreError();
  }

  absl::Status AwaitStream() {
    uint32_t& mark = mailbox().end_of_work;
    mark = kUnmarked;
    const bool done = write_value != nullptr &&
                      write_value(stream, reinterpret_cast<CUdeviceptr>(&mark), 0,
                                  CU_STREAM_WRITE_VALUE_DEFAULT) == CUDA_SUCCESS &&
                      PollMarks({&mark, 1});
    return done ? absl::OkStatus() : CudaStatus(cudaStreamSynchronize(stream));
  }

  Mailbox& mailbox() const { return *reinterpret_cast<Mailbox*>(pinned.get()); }

  std::atomic<cudaStream_t> stream;
  bool graphs;
  int ordinal = 0;
  CudaPool pool;
  LaunchQueue launches{stream};
  BlockCache blocks;
  DeviceMemory zeroed;
  PinnedMemory pinned;
  decltype(cuStreamWriteValue32)* write_value = nullptr;  // Null unless Wait() is to poll.
  std::atomic<bool> busy = false;  // Work may have been queued since the last wait.
  // Kernels are held back for a graph only while both of these are true. Launches that follow other
  // work gain nothing from a graph, since that work hides them.
  bool together = false;
  bool idle = false;

  // These are made at their first use.
  DeviceMemory blas_workspace;
  BlasHandle blas;
};

absl::StatusOr<CudaPool> MakeCudaPool(uint64_t kept_bytes) {
  cudaMemPoolProps properties = {};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location.type = cudaMemLocationTypeDevice;
  TD_RETURN_IF_ERROR(CudaStatus(cudaGetDevice(&properties.location.id)));
  int supported = 0;
  TD_RETURN_IF_ERROR(CudaStatus(
      cudaDeviceGetAttribute(&supported, cudaDevAttrMemoryPoolsSupported, properties.location.id)));
  if (supported == 0) return CudaPool();
  cudaMemPool_t handle = nullptr;
  TD_RETURN_IF_ERROR(CudaStatus(cudaMemPoolCreate(&handle, &properties)));
  CudaPool pool(handle, cudaMemPoolDestroy);
  TD_RETURN_IF_ERROR(
      CudaStatus(cudaMemPoolSetAttribute(handle, cudaMemPoolAttrReleaseThreshold, &kept_bytes)));
  return pool;
}

CudaContext::CudaContext(std::unique_ptr<State> state) : state_(std::move(state)) {}

absl::StatusOr<std::unique_ptr<CudaContext>> CudaContext::Create(
    CUstream_st* stream, const CudaContextOptions& options) {
  constexpr uint64_t kKeptBytes = 256 << 20;
  auto state = std::make_unique<State>(stream, options.graphs);
  TD_RETURN_IF_ERROR(CudaStatus(cudaGetDevice(&state->ordinal)));
  TD_ASSIGN_OR_RETURN(state->pool, options.pool ? *options.pool : MakeCudaPool(kKeptBytes));
  TD_ASSIGN_OR_RETURN(state->pinned, AllocatePinned(sizeof(Mailbox)));
  if (options.poll) {
    TD_ASSIGN_OR_RETURN(state->write_value,
                        DriverFunction<decltype(cuStreamWriteValue32)>("cuStreamWriteValue32"));
  }
  TD_ASSIGN_OR_RETURN(state->zeroed, AllocateOnDevice(kZeroedBytes));
  std::unique_ptr<CudaContext> context(new CudaContext(std::move(state)));
  TD_RETURN_IF_ERROR(
      CudaStatus(cudaMemsetAsync(context->zeroed(), 0, kZeroedBytes, context->stream())));
  return context;
}

CudaContext::~CudaContext() {
  state_->blocks.Clear([&](void* block) { state_->FreeOnDevice(block); });
  cudaStreamSynchronize(state_->stream);
}

absl::Status CudaContext::LaunchTogether(absl::FunctionRef<absl::Status()> work) {
  state_->together = state_->graphs;
  absl::Status status = work();
  state_->together = false;
  state_->idle &= !state_->busy;
  status.Update(state_->launches.Finish());
  return status;
}

absl::Status CudaContext::Wait() {
  absl::Status status = state_->launches.Finish();
  state_->idle = true;
  // Skip this if nothing was queued, since it takes microseconds even on an idle stream.
  if (state_->busy.exchange(false)) status.Update(state_->AwaitStream());
  return status;
}

absl::Status CudaContext::FinishMarkedPhase(std::span<const uint32_t> marks) {
  state_->launches.Flush();
  const bool marked = PollMarks(marks);
  state_->busy = false;
  absl::Status status = Wait();
  if (!marked) status.Update(CudaStatus(cudaStreamSynchronize(state_->stream)));
  return status;
}

bool CudaContext::has_work() const { return state_->busy; }

void CudaContext::Recover() {
  state_->together = false;
  CudaStatus(cudaMemsetAsync(zeroed(), 0, kZeroedBytes, stream())).IgnoreError();
  Wait().IgnoreError();
}

void CudaContext::SetStream(CUstream_st* stream) {
  if (state_->stream.exchange(stream) != stream) state_->launches.SetStream(stream);
}

CUstream_st* CudaContext::stream() {
  state_->launches.Flush();
  state_->idle = false;
  state_->busy = true;
  return state_->stream;
}

absl::Status CudaContext::Enqueue(const KernelLaunch& launch) {
  state_->busy = true;
  if (state_->together && state_->idle) return state_->launches.Add(launch);
  TD_RETURN_IF_ERROR(state_->launches.Finish());
  return LaunchNow(stream(), launch);
}

absl::StatusOr<cublasContext*> CudaContext::BlasOn(CUstream_st* stream) {
  constexpr size_t kWorkspaceBytes = 32 << 20;  // What cuBLAS asks for on Hopper.
  TD_ASSIGN_OR_RETURN(const BlasLibrary* library, BlasLibrary::Load());
  if (state_->blas == nullptr) {
    TD_ASSIGN_OR_RETURN(state_->blas_workspace, AllocateOnDevice(kWorkspaceBytes));
    TD_ASSIGN_OR_RETURN(state_->blas, library->MakeHandle());
  }
  cublasContext* handle = state_->blas.get();
  // Setting the stream resets the workspace.
  TD_RETURN_IF_ERROR(library->Status(library->set_stream(handle, stream)));
  TD_RETURN_IF_ERROR(library->Status(
      library->set_workspace(handle, state_->blas_workspace.get(), kWorkspaceBytes)));
  return handle;
}

absl::StatusOr<Buffer> CudaContext::Allocate(int64_t bytes) {
  void* data = state_->blocks.Take(bytes);
  if (data == nullptr) {
    state_->busy = true;
    const size_t taken = std::max<int64_t>(bytes, 1);
    TD_RETURN_IF_ERROR(
        CudaStatus(state_->pool != nullptr
                       ? cudaMallocFromPoolAsync(&data, taken, state_->pool.get(), state_->stream)
                       : cudaMalloc(&data, taken)));
  }
  return Buffer(data, {this, bytes});
}

void CudaContext::Free(void* data, int64_t bytes) {
  state_->blocks.Keep(data, bytes, [&](void* block) { state_->FreeOnDevice(block); });
}

absl::Status CudaContext::Upload(void* destination, const void* source, int64_t bytes) {
  return CudaStatus(cudaMemcpyAsync(destination, source, bytes, cudaMemcpyDefault, stream()));
}

void* CudaContext::zeroed() { return state_->zeroed.get(); }

PhaseReport& CudaContext::report() { return state_->mailbox().report; }

}  // namespace tensord::kernels
