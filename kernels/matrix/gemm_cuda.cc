#include "tensord/kernels/cuda/blas_library.h"
#include "tensord/kernels/matrix/gemm.h"

namespace tensord::kernels {
namespace {

cudaDataType CudaType(DType dtype) {
  if (dtype == DType::kF16) return CUDA_R_16F;
  if (dtype == DType::kBF16) return CUDA_R_16BF;
  return dtype == DType::kF32 ? CUDA_R_32F : CUDA_R_64F;
}

// cuBLAS is column-major, so it is asked for the transpose: c' = b' a'.
absl::Status CallCublas(Context& context, const Gemm& gemm) {
  TD_ASSIGN_OR_RETURN(const BlasLibrary* library, BlasLibrary::Load());
  TD_ASSIGN_OR_RETURN(cublasContext * handle, context.Blas());
  const auto& [a, b, c, count, rows, depth, columns, alpha, beta, tf32] = gemm;
  const cudaDataType type = CudaType(c.first.dtype);
  const bool wide = type == CUDA_R_64F;
  const cublasComputeType_t narrow =
      tf32 && type == CUDA_R_32F ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
  const cublasComputeType_t compute = wide ? CUBLAS_COMPUTE_64F : narrow;
  const auto narrow_alpha = static_cast<float>(alpha);
  const auto narrow_beta = static_cast<float>(beta);
  const void* own_alpha = wide ? static_cast<const void*>(&alpha) : &narrow_alpha;
  const void* own_beta = wide ? static_cast<const void*>(&beta) : &narrow_beta;
  const auto flag = [](const Matrices& matrices) {
    return matrices.transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
  };
  if (count == 1) {
    return library->Status(library->gemm(handle, flag(b), flag(a), columns, rows, depth, own_alpha,
                                         b.first.data, type, b.pitch, a.first.data, type, a.pitch,
                                         own_beta, c.first.data, type, c.pitch, compute,
                                         CUBLAS_GEMM_DEFAULT));
  }
  return library->Status(library->gemm_batch(
      handle, flag(b), flag(a), columns, rows, depth, own_alpha, b.first.data, type, b.pitch,
      b.stride, a.first.data, type, a.pitch, a.stride, own_beta, c.first.data, type, c.pitch,
      c.stride, count, compute, CUBLAS_GEMM_DEFAULT));
}

}  // namespace

absl::Status GemmCuda(Context& context, const Gemm& gemm) {
  constexpr int64_t kProductsPerPhase = int64_t{1} << 42;
  const int64_t rows_per_phase =
      Max<int64_t>(kProductsPerPhase / (gemm.depth * gemm.columns) / 256, 1) * 256;
  const int64_t count_per_phase = Max<int64_t>(rows_per_phase / gemm.rows, 1);
  for (int64_t first = 0; first < gemm.count; first += count_per_phase) {
    for (int64_t top = 0; top < gemm.rows; top += rows_per_phase) {
      if (first + top > 0) TD_RETURN_IF_ERROR(context.FinishPhase());
      Gemm part = gemm;
      part.a = gemm.a.From(top, 0);
      part.c = gemm.c.From(top, 0);
      part.SkipMatrices(first);
      part.count = Min(count_per_phase, gemm.count - first);
      part.rows = Min(rows_per_phase, gemm.rows - top);
      TD_RETURN_IF_ERROR(CallCublas(context, part));
    }
  }
  return absl::OkStatus();
}

}  // namespace tensord::kernels
