#pragma once

#include <memory>

#include <cuda_runtime_api.h>

namespace tensord::server {

template <auto kDestroy>
struct Destroyer {
  void operator()(auto* handle) const { kDestroy(handle); }
};

using CudaEvent = std::unique_ptr<CUevent_st, Destroyer<cudaEventDestroy>>;
using CudaGraph = std::unique_ptr<CUgraph_st, Destroyer<cudaGraphDestroy>>;
using CudaGraphExec = std::unique_ptr<CUgraphExec_st, Destroyer<cudaGraphExecDestroy>>;

}  // namespace tensord::server
