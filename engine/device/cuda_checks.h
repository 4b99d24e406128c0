// What is checked before a GPU is taken into use. An error says what the host lacks, and
// has one of the codes of OpenCudaDevice().
#pragma once

#include <cuda_runtime_api.h>

#include "tensord/engine/device/lane.h"

namespace tensord::engine {

// The number of GPUs, if the driver is new enough.
absl::StatusOr<int> CountGpus();

// Runs a kernel and checks its result, since a GPU opens whether or not the build has code for it.
absl::Status CheckRunsKernels(Lane& lane, const cudaDeviceProp& gpu);

// CUDA loads a kernel at its first launch, and waits for all running kernels to do so. A server
// loads them all at the start instead, so that no request waits for another's long work.
absl::Status LoadAllKernels();

}  // namespace tensord::engine
