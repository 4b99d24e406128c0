// For a Context of your own that calls cuBLAS itself.
#pragma once

#include <cublas_v2.h>

#include "tensord/core/status.h"

namespace tensord::kernels {

inline absl::Status BlasStatus(cublasStatus_t status) {
  if (status == CUBLAS_STATUS_SUCCESS) return absl::OkStatus();
  return {status == CUBLAS_STATUS_ALLOC_FAILED ? absl::StatusCode::kResourceExhausted
                                               : absl::StatusCode::kInternal,
          absl::StrCat("cuBLAS: ", cublasGetStatusString(status))};
}

}  // namespace tensord::kernels
