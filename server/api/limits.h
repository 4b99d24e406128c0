// Limits of the protocol that more than one part checks.
#pragma once

#include <chrono>
#include <cstdint>

namespace tensord::server {

// The most jobs in one Batch, and the most photos in one DetectPhotos.
inline constexpr int kMaxJobs = 1024;
inline constexpr int64_t kMaxBatchResponseBytes = int64_t{1} << 30;

// An upload has stalled unless this many bytes arrive within each stall timeout.
inline constexpr int64_t kLeastProgress = 64 << 10;
// Neither transport shows how much of an answer the client has read, so the client gets this much
// time per byte of the answer, on top of the stall timeout.
inline constexpr std::chrono::nanoseconds kTimePerByte{200};

}  // namespace tensord::server
