// cuBLAS is loaded at run time. It is half a gigabyte, and a program that never multiplies matrices
// on a GPU should not need to have it.
#pragma once

#include <cublas_v2.h>

#include <memory>

#include "tensord/core/status.h"

namespace tensord::kernels {

using BlasHandle = std::shared_ptr<cublasContext>;

struct BlasLibrary {
  // The library stays loaded. Thread-safe.
  static absl::StatusOr<const BlasLibrary*> Load();

  // On the current GPU.
  absl::StatusOr<BlasHandle> MakeHandle() const;
  absl::Status Status(cublasStatus_t status) const;

  // The last two have overloads in C++, so their types are written out.
  decltype(&cublasCreate_v2) create;
  decltype(&cublasDestroy_v2) destroy;
  decltype(&cublasGetStatusString) status_text;
  decltype(&cublasSetMathMode) set_math_mode;
  decltype(&cublasSetStream_v2) set_stream;
  decltype(&cublasSetWorkspace_v2) set_workspace;
  cublasStatus_t (*gemm)(cublasHandle_t, cublasOperation_t, cublasOperation_t, int64_t, int64_t,
                         int64_t, const void*, const void*, cudaDataType, int64_t, const void*,
                         cudaDataType, int64_t, const void*, void*, cudaDataType, int64_t,
                         cublasComputeType_t, cublasGemmAlgo_t);
  cublasStatus_t (*gemm_batch)(cublasHandle_t, cublasOperation_t, cublasOperation_t, int64_t,
                               int64_t, int64_t, const void*, const void*, cudaDataType, int64_t,
                               long long, const void*, cudaDataType, int64_t, long long,
                               const void*, void*, cudaDataType, int64_t, long long, int64_t,
                               cublasComputeType_t, cublasGemmAlgo_t);
};

}  // namespace tensord::kernels
