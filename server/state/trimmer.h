#pragma once

#include <malloc.h>
#include <unistd.h>

#include <fstream>

#include "tensord/server/state/periodic.h"

namespace tensord::server {

// The process's own memory in RAM, without its code and other mapped files.
inline int64_t ResidentHeapBytes() {
  int64_t size = 0;
  int64_t resident = 0;
  int64_t files = 0;
  std::ifstream("/proc/self/statm") >> size >> resident >> files;
  return (resident - files) * sysconf(_SC_PAGESIZE);
}

// The allocator keeps freed pages, which saves page faults in later requests. This thread returns
// them to the system once the count of `requests` has not changed for three seconds, or as soon as
// the process has grown by more than `most_bytes`.
inline std::jthread StartTrimmer(std::function<int64_t()> requests, int64_t most_bytes) {
  constexpr int kIdlePeriods = 60;
  return Every(std::chrono::milliseconds(50),
               [requests = std::move(requests), ceiling = ResidentHeapBytes() + most_bytes,
                seen = int64_t{0}, idle = kIdlePeriods]() mutable {
                 const int64_t count = requests();
                 if (std::exchange(seen, count) != count) idle = 0;
                 const bool became_idle = idle < kIdlePeriods && ++idle == kIdlePeriods;
                 if (became_idle || ResidentHeapBytes() > ceiling) malloc_trim(0);
               });
}

}  // namespace tensord::server
