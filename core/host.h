#pragma once

#include <unistd.h>

#include <algorithm>
#include <fstream>

namespace tensord {

// The host's memory, or the container's limit if that is less.
inline int64_t HostMemoryBytes() {
  const int64_t physical = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  int64_t limit = 0;
  return std::ifstream("/sys/fs/cgroup/memory.max") >> limit ? std::min(limit, physical) : physical;
}

}  // namespace tensord
