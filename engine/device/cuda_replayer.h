#pragma once

#include "tensord/engine/device/replayer.h"
#include "tensord/kernels/cuda_context.h"

namespace tensord::engine {

// Records work as CUDA graphs, and replays one where that measures faster than launching its work.
// `context` is the lane's.
std::unique_ptr<Replayer> MakeCudaReplayer(Lane& lane, kernels::CudaContext& context);

}  // namespace tensord::engine
