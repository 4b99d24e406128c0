#include "tensord/server/device/cuda_checks.h"

#include "tensord/kernels/cuda_status.h"
#include "tensord/kernels/layout/layout.h"

namespace tensord::server {

absl::StatusOr<int> CountGpus() {
  int api = 0;
  if (!kernels::CudaStatus(cudaDriverGetVersion(&api)).ok() || api == 0) {
    return absl::NotFoundError("no NVIDIA driver is installed");
  }
  if (api < kOldestDriverApi) {
    return absl::UnavailableError(
        absl::StrCat("the NVIDIA driver supports CUDA ", api / 1000, ".", api % 1000 / 10,
                     ", and tensord needs CUDA 13.0; install a driver of release 580 or later"));
  }
  int count = 0;
  const cudaError_t error = cudaGetDeviceCount(&count);
  if (error == cudaSuccess) return count;
  const absl::Status status = kernels::CudaStatus(error);
  return error == cudaErrorNoDevice ? absl::NotFoundError(status.message())
                                    : absl::UnavailableError(status.message());
}

absl::Status CheckRunsKernels(Lane& lane, const cudaDeviceProp& gpu) {
  // The report is host memory that kernels can use, so nothing is taken from the memory limit.
  uint32_t* words = lane.report().candidates;
  constexpr int kFrom = 0;
  constexpr int kTo = 64;
  words[kFrom] = words[kFrom + 2] = 1;
  words[kTo] = words[kTo + 1] = 0;
  // A plain copy would need no kernel, so this one takes every second word.
  const auto view = [](int64_t length, uint32_t* data) {
    return TensorView{*TensorSpec::Make(DType::kI32, {length}), data};
  };
  absl::Status status = Copy(lane, kernels::Region(view(4, words + kFrom)).Slice(0, 0, 2, 2),
                             kernels::Region(view(2, words + kTo)));
  status.Update(lane.Wait());
  if (status.ok() && words[kTo] == 1 && words[kTo + 1] == 1) return status;
  return absl::UnavailableError(absl::StrCat(
      "a test kernel failed on the ", gpu.name, " (",
      status.ok() ? "its result was wrong" : status.message(), "). It has compute capability ",
      gpu.major, ".", gpu.minor, ", and this build has code for the architectures ",
      TENSORD_CUDA_ARCHITECTURES,
      "; tensord needs 7.5 or later, and a build with -DCMAKE_CUDA_ARCHITECTURES=", gpu.major,
      gpu.minor));
}

}  // namespace tensord::server
