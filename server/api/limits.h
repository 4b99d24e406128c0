// Limits of the protocol that more than one part checks.
#pragma once

#include <cstdint>

namespace tensord::server {

// In one Batch, and likewise the photos of one DetectPhotos.
inline constexpr int kMaxJobs = 1024;
inline constexpr int64_t kMaxBatchResponseBytes = int64_t{1} << 30;

}  // namespace tensord::server
