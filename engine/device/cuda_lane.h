#pragma once

#include "tensord/engine/device/replayer.h"
#include "tensord/kernels/cuda/handles.h"
#include "tensord/kernels/cuda_context.h"

namespace tensord::engine {

struct CudaLaneOptions {
  kernels::CudaContextOptions context;
  // The stream to queue work on. Default: the lane's own.
  std::optional<cudaStream_t> stream;
  bool replay = false;
  size_t upload_staging_bytes = 0;
};

class CudaLane final : public Lane, private Memory {
 public:
  // On the current GPU.
  static absl::StatusOr<std::unique_ptr<CudaLane>> Open(Budget& budget,
                                                        const CudaLaneOptions& options);

  kernels::CudaContext& context() { return *context_; }

  void Begin(const Interrupt& interrupt) override;
  void OfferIdleWork(const std::function<void()>& work) override { idle_work_ = &work; }
  void SetUrgent(bool urgent) override;
  absl::Status Launch(const Kernel& kernel) override;
  absl::Status Transfer(void* destination, const ByteRows& source) override;
  absl::Status Wait() override { return context_->Wait(); }
  void Recover() override { context_->Recover(); }
  Memory& memory() override { return *this; }
  Staging& staging() override { return staging_; }
  Replayer* replayer() override { return replayer_.get(); }

  kernels::Backend backend() const override { return kernels::Backend::kCuda; }
  CUstream_st* stream() override { return context_->stream(); }
  absl::Status Enqueue(const kernels::KernelLaunch& launch) override {
    return context_->Enqueue(launch);
  }
  absl::StatusOr<cublasContext*> Blas() override { return context_->Blas(); }
  absl::Status Upload(void* destination, const void* source, int64_t bytes) override {
    return context_->Upload(destination, source, bytes);
  }
  void* zeroed() override { return context_->zeroed(); }
  kernels::PhaseReport& report() override { return context_->report(); }
  absl::Status FinishMarkedPhase(std::span<const uint32_t> marks) override;

 private:
  explicit CudaLane(Budget& budget) : Memory(budget) {}

  absl::StatusOr<void*> AllocateRaw(int64_t bytes) override;
  void FreeRaw(void* data, int64_t bytes) override { context_->Free(data, AlignedBytes(bytes)); }

  int ordinal_ = 0;
  // One stream for each priority. Both are null if the caller supplies the stream.
  kernels::CudaStream urgent_stream_;
  kernels::CudaStream background_stream_;
  kernels::PinnedMemory pinned_;
  Staging staging_;
  const std::function<void()>* idle_work_ = nullptr;
  std::unique_ptr<kernels::CudaContext> context_;
  std::unique_ptr<Replayer> replayer_;
};

}  // namespace tensord::engine
