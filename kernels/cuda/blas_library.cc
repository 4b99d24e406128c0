#include "tensord/kernels/cuda/blas_library.h"

#include <dlfcn.h>

namespace tensord::kernels {
namespace {

absl::StatusOr<BlasLibrary> OpenBlasLibrary() {
  void* file = dlopen("libcublas.so.13", RTLD_NOW | RTLD_LOCAL);
  if (file == nullptr) {
    return absl::FailedPreconditionError(
        absl::StrCat("a matrix product on a GPU needs cuBLAS 13, which cannot be loaded (",
                     dlerror(), "); install it, or add its folder to LD_LIBRARY_PATH"));
  }
  BlasLibrary library = {};
  // The cast checks the member's type against the header's declaration.
#define TD_FIND(member, function)                                                                  \
  library.member = reinterpret_cast<decltype(static_cast<decltype(library.member)>(&(function)))>( \
      dlsym(file, #function))
  TD_FIND(create, cublasCreate_v2);
  TD_FIND(destroy, cublasDestroy_v2);
  TD_FIND(status_text, cublasGetStatusString);
  TD_FIND(set_math_mode, cublasSetMathMode);
  TD_FIND(set_stream, cublasSetStream_v2);
  TD_FIND(set_workspace, cublasSetWorkspace_v2);
  TD_FIND(gemm, cublasGemmEx_64);
  TD_FIND(gemm_batch, cublasGemmStridedBatchedEx_64);
#undef TD_FIND
  return library;
}

}  // namespace

absl::StatusOr<const BlasLibrary*> BlasLibrary::Load() {
  static const auto* const loaded = new absl::StatusOr<BlasLibrary>(OpenBlasLibrary());
  TD_RETURN_IF_ERROR(loaded->status());
  return &**loaded;
}

absl::StatusOr<BlasHandle> BlasLibrary::MakeHandle() const {
  cublasHandle_t handle = nullptr;
  TD_RETURN_IF_ERROR(Status(create(&handle)));
  // Half types compute in f32 throughout.
  set_math_mode(handle, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION);
  return BlasHandle(handle, destroy);
}

absl::Status BlasLibrary::Status(cublasStatus_t status) const {
  if (status == CUBLAS_STATUS_SUCCESS) return absl::OkStatus();
  return {status == CUBLAS_STATUS_ALLOC_FAILED ? absl::StatusCode::kResourceExhausted
                                               : absl::StatusCode::kInternal,
          absl::StrCat("cuBLAS: ", status_text(status))};
}

}  // namespace tensord::kernels
