#include "tensord/engine/models/session_stream.h"

#include <cstring>

#if TENSORD_WITH_CUDA
#include "tensord/kernels/cuda/handles.h"
#endif

namespace tensord::engine {

absl::StatusOr<SessionStream> SessionStream::Open([[maybe_unused]] Device& device) {
  SessionStream opened;
#if TENSORD_WITH_CUDA
  if (device.lanes().backend() == kernels::Backend::kCuda) {
    TD_RETURN_IF_ERROR(kernels::CudaStatus(cudaSetDevice(device.ordinal)));
    TD_ASSIGN_OR_RETURN(opened.stream_, kernels::MakeStream());
  }
#endif
  return opened;
}

absl::StatusOr<std::shared_ptr<void>> SessionStream::Allocate(int64_t bytes) const {
#if TENSORD_WITH_CUDA
  if (stream_ != nullptr) return kernels::AllocateOnDevice(bytes);
#endif
  constexpr std::align_val_t kAlignment{kernels::Context::kAlignment};
  return std::shared_ptr<void>(operator new(bytes, kAlignment),
                               [](void* data) { operator delete(data, kAlignment); });
}

absl::Status SessionStream::Copy(void* to, const void* from, int64_t bytes) const {
#if TENSORD_WITH_CUDA
  if (stream_ != nullptr) {
    return kernels::CudaStatus(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, get()));
  }
#endif
  std::memcpy(to, from, bytes);
  return absl::OkStatus();
}

absl::Status SessionStream::Wait() const {
#if TENSORD_WITH_CUDA
  if (stream_ != nullptr) return kernels::CudaStatus(cudaStreamSynchronize(get()));
#endif
  return absl::OkStatus();
}

}  // namespace tensord::engine
