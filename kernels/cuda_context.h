#pragma once

#include <optional>

#include <absl/functional/function_ref.h>

#include "tensord/kernels/context.h"

struct CUmemPoolHandle_st;

namespace tensord::kernels {

// A stream-ordered memory pool that contexts can share. Null means plain cudaMalloc.
using CudaPool = std::shared_ptr<CUmemPoolHandle_st>;

// Makes a pool on the current GPU, which keeps up to `kept_bytes` of freed memory for reuse. The
// result is null on a GPU that has no memory pools.
absl::StatusOr<CudaPool> MakeCudaPool(uint64_t kept_bytes);

struct CudaContextOptions {
  // Whether LaunchTogether() may use CUDA graphs.
  bool graphs = true;
  // Default: a pool of the context's own.
  std::optional<CudaPool> pool;
  // Whether Wait() first polls host memory for a short time. That sees the end of short work
  // sooner, but it queues one more operation on the stream and keeps a core busy.
  bool poll = false;
};

// For running kernels on your own CUDA stream, one call at a time. A kernel's work is in order with
// yours on that stream, and is complete once the stream is. Some kernels wait for the stream as
// they go, so it must not be capturing a graph.
//
// The context's GPU must be the calling thread's current one. The context must outlive its buffers,
// and the stream must outlive the context.
class CudaContext final : public Context, private Allocator {
 public:
  // `stream` is a cudaStream_t of the current GPU. Null is its default stream.
  static absl::StatusOr<std::unique_ptr<CudaContext>> Create(
      CUstream_st* stream, const CudaContextOptions& options = {});
  ~CudaContext() override;

  // Calls `work`. If the context has no work under way, the kernels that `work` launches start as
  // one CUDA graph, which saves a few microseconds. They have all been queued when this returns.
  absl::Status LaunchTogether(absl::FunctionRef<absl::Status()> work);
  // Waits for the work that this context has queued.
  absl::Status Wait();
  // Whether the context may have queued work since the last wait.
  bool has_work() const;
  // Call this after a kernel has failed, before the next one.
  void Recover();
  // Moves to another stream of the same GPU. The context's work on the old one must be complete.
  void SetStream(CUstream_st* stream);
  // The same as Blas(), but the handle queues its work on another stream.
  absl::StatusOr<cublasContext*> BlasOn(CUstream_st* stream);

  Backend backend() const override { return Backend::kCuda; }
  CUstream_st* stream() override;
  absl::Status Enqueue(const KernelLaunch& launch) override;
  absl::StatusOr<cublasContext*> Blas() override { return BlasOn(stream()); }
  absl::StatusOr<Buffer> Allocate(int64_t bytes) override;
  absl::Status Upload(void* destination, const void* source, int64_t bytes) override;
  void* zeroed() override;
  PhaseReport& report() override;
  absl::Status CheckInterrupt() const override { return absl::OkStatus(); }
  absl::Status FinishStep() override { return Wait(); }
  absl::Status FinishMarkedPhase(std::span<const uint32_t> marks) override;

  // Called by a Buffer's deleter, from any thread.
  void Free(void* data, int64_t bytes) override;

 private:
  struct State;

  explicit CudaContext(std::unique_ptr<State> state);

  const std::unique_ptr<State> state_;
};

}  // namespace tensord::kernels
