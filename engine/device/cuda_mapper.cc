#include "tensord/engine/device/mapper.h"
#include "tensord/kernels/cuda/driver.h"

namespace tensord::engine {
namespace {

using kernels::CudaStatus;

// The bytes from `data` to the end of its allocation, which only the driver API reports.
absl::StatusOr<int64_t> BytesFrom(const void* data) {
  TD_ASSIGN_OR_RETURN(auto* const range_of, kernels::DriverFunction<decltype(cuMemGetAddressRange)>(
                                                "cuMemGetAddressRange"));
  const auto address = reinterpret_cast<CUdeviceptr>(data);
  CUdeviceptr base = 0;
  size_t bytes = 0;
  if (range_of(&base, &bytes, address) != CUDA_SUCCESS) {
    return absl::InternalError("CUDA: the size of the allocation is unknown");
  }
  return static_cast<int64_t>(base + bytes - address);
}

class CudaMapper final : public Mapper {
 public:
  explicit CudaMapper(int ordinal) : ordinal_(ordinal) {}

  absl::StatusOr<std::shared_ptr<void>> Pin(std::span<char> memory) override {
    cudaSetDevice(ordinal_);
    TD_RETURN_IF_ERROR(
        CudaStatus(cudaHostRegister(memory.data(), memory.size(), cudaHostRegisterDefault)));
    return Undoing(cudaHostUnregister, memory.data());
  }

  absl::StatusOr<Imported> Import(std::string_view bytes) override {
    cudaIpcMemHandle_t handle = {};
    static_assert(sizeof(handle) == kHandleBytes);
    bytes.copy(handle.reserved, kHandleBytes);
    cudaSetDevice(ordinal_);
    void* data = nullptr;
    if (const absl::Status opened =
            CudaStatus(cudaIpcOpenMemHandle(&data, handle, cudaIpcMemLazyEnablePeerAccess));
        !opened.ok()) {
      return Invalid("expected a handle that this process can open, got one that it cannot (",
                     opened.message(), ")");
    }
    Imported imported = {Undoing(cudaIpcCloseMemHandle, static_cast<char*>(data))};
    cudaPointerAttributes attributes = {};
    TD_RETURN_IF_ERROR(CudaStatus(cudaPointerGetAttributes(&attributes, data)));
    if (attributes.device != ordinal_) {
      return Invalid("expected memory on the server's GPU, got memory on another");
    }
    TD_ASSIGN_OR_RETURN(imported.bytes, BytesFrom(data));
    return imported;
  }

 private:
  // The deleter selects the GPU, because any thread may drop the last reference.
  std::shared_ptr<char> Undoing(cudaError_t (*undo)(void*), char* data) const {
    return {data, [undo, ordinal = ordinal_](char* mapped) {
              cudaSetDevice(ordinal);
              CudaStatus(undo(mapped)).IgnoreError();
            }};
  }

  const int ordinal_;
};

}  // namespace

std::unique_ptr<Mapper> MakeCudaMapper(int ordinal) {
  return std::make_unique<CudaMapper>(ordinal);
}

}  // namespace tensord::engine
