#pragma once

#include <memory>

#include <cuda_runtime_api.h>

#include "tensord/kernels/cuda_status.h"

namespace tensord::server {

template <auto kDestroy>
struct Destroyer {
  void operator()(auto* handle) const { kDestroy(handle); }
};

using CudaEvent = std::unique_ptr<CUevent_st, Destroyer<cudaEventDestroy>>;
using CudaGraph = std::unique_ptr<CUgraph_st, Destroyer<cudaGraphDestroy>>;
using CudaGraphExec = std::unique_ptr<CUgraphExec_st, Destroyer<cudaGraphExecDestroy>>;

inline absl::StatusOr<CudaGraphExec> Instantiate(const CudaGraph& graph) {
  cudaGraphExec_t executable = nullptr;
  TD_RETURN_IF_ERROR(kernels::CudaStatus(cudaGraphInstantiate(&executable, graph.get())));
  return CudaGraphExec(executable);
}

}  // namespace tensord::server
