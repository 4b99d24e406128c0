// What is checked before the server takes a GPU into use. An error says what the host lacks, and
// has one of the codes of OpenCudaDevice().
#pragma once

#include <cuda_runtime_api.h>

#include "tensord/server/device/lane.h"

namespace tensord::server {

// The oldest driver interface that runs a build of any CUDA 13 toolkit: that of release 580.
inline constexpr int kOldestDriverApi = 13000;

// The number of GPUs, if the driver is new enough.
absl::StatusOr<int> CountGpus();

// Runs a kernel and checks its result, since a GPU opens whether or not the build has code for it.
absl::Status CheckRunsKernels(Lane& lane, const cudaDeviceProp& gpu);

}  // namespace tensord::server
