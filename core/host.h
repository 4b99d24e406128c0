// What this process may use of its host, which in a container is less than the host has.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace tensord {

struct CgroupLimits {
  std::optional<double> cores;
  std::optional<int64_t> memory_bytes;
};

// The tightest limits among the process's cgroups (v1 or v2) and their ancestors. `root` is the
// folder that holds proc/ and sys/.
CgroupLimits ReadCgroupLimits(const std::string& root = "/");

// The host's memory, or the container's limit if that is less.
int64_t HostMemoryBytes();

// The cores that the process may run on, or its CPU quota, rounded up, if that is less.
int HostCores();

}  // namespace tensord
