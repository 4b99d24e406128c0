// Limits of the protocol that more than one part checks.
#pragma once

#include <chrono>
#include <cstdint>

namespace tensord::server {

// In one Batch, and likewise the photos of one DetectPhotos.
inline constexpr int kMaxJobs = 1024;
inline constexpr int64_t kMaxBatchResponseBytes = int64_t{1} << 30;

// An upload has stalled unless this much of it comes in each stall timeout.
inline constexpr int64_t kLeastProgress = 64 << 10;
// Neither transport shows how much of an answer has been read, so an answer gets this long for each
// of its bytes, on top of the stall timeout.
inline constexpr std::chrono::nanoseconds kTimePerByte{200};

}  // namespace tensord::server
