#include "tensord/engine/device/cuda_checks.h"

#include "tensord/kernels/cuda/driver.h"
#include "tensord/kernels/cuda/modules.h"
#include "tensord/kernels/layout/layout.h"

namespace tensord::engine {

absl::StatusOr<int> CountGpus() {
  int api = 0;
  if (!kernels::CudaStatus(cudaDriverGetVersion(&api)).ok() || api == 0) {
    return absl::NotFoundError("no NVIDIA driver is installed");
  }
  if (api < kernels::kOldestDriverApi) {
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
  absl::Status status = Copy(lane, kernels::StridedView(view(4, words + kFrom)).Slice(0, 0, 2, 2),
                             kernels::StridedView(view(2, words + kTo)));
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

absl::Status LoadAllKernels() {
  TD_ASSIGN_OR_RETURN(auto* const module_of,
                      kernels::DriverFunction<decltype(cuFuncGetModule)>("cuFuncGetModule"));
  TD_ASSIGN_OR_RETURN(
      auto* const count_in,
      kernels::DriverFunction<decltype(cuModuleGetFunctionCount)>("cuModuleGetFunctionCount"));
  TD_ASSIGN_OR_RETURN(
      auto* const list,
      kernels::DriverFunction<decltype(cuModuleEnumerateFunctions)>("cuModuleEnumerateFunctions"));
  TD_ASSIGN_OR_RETURN(auto* const load,
                      kernels::DriverFunction<decltype(cuFuncLoad)>("cuFuncLoad"));
  for (const void* marker : kernels::KernelOfEachModule()) {
    cudaFunction_t function = nullptr;
    TD_RETURN_IF_ERROR(kernels::CudaStatus(cudaGetFuncBySymbol(&function, marker)));
    CUmodule module = nullptr;
    unsigned count = 0;
    bool loaded =
        module_of(&module, function) == CUDA_SUCCESS && count_in(&count, module) == CUDA_SUCCESS;
    std::vector<CUfunction> functions(count);
    loaded = loaded && list(functions.data(), count, module) == CUDA_SUCCESS;
    for (CUfunction each : functions) loaded = loaded && load(each) == CUDA_SUCCESS;
    if (!loaded) return absl::UnavailableError("CUDA: the driver cannot load tensord's kernels");
  }
  return absl::OkStatus();
}

}  // namespace tensord::engine
