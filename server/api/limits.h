// Limits of the protocol that more than one part checks.
#pragma once

namespace tensord::server {

// In one Batch.
inline constexpr int kMaxJobs = 1024;

}  // namespace tensord::server
