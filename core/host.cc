#include "tensord/core/host.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <fstream>
#include <vector>

#include <absl/strings/str_split.h>

namespace tensord {
namespace {

namespace fs = std::filesystem;

template <typename T>
void Tighten(std::optional<T>& limit, T value) {
  if (value > 0) limit = std::min(limit.value_or(value), value);
}

// A group without a limit has "max" or -1 in its place.
void ReadGroup(const fs::path& group, CgroupLimits& limits) {
  double quota = 0;
  double period = 0;
  if (std::ifstream(group / "cpu.max") >> quota >> period ||
      (std::ifstream(group / "cpu.cfs_quota_us") >> quota &&
       std::ifstream(group / "cpu.cfs_period_us") >> period)) {
    Tighten(limits.cores, quota / period);
  }
  for (const char* file : {"memory.max", "memory.limit_in_bytes"}) {
    if (int64_t bytes = 0; std::ifstream(group / file) >> bytes)
      Tighten(limits.memory_bytes, bytes);
  }
}

}  // namespace

CgroupLimits ReadCgroupLimits(const std::string& root) {
  CgroupLimits limits;
  std::ifstream memberships(fs::path(root) / "proc/self/cgroup");
  for (std::string line; std::getline(memberships, line);) {
    // The line is ID:CONTROLLERS:PATH. Version 2 names no controllers.
    const std::vector<std::string> parts = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (parts.size() != 3) continue;
    fs::path group = fs::path(root) / "sys/fs/cgroup" / parts[1];
    ReadGroup(group, limits);
    for (const fs::path& name : fs::path(parts[2]).relative_path())
      ReadGroup(group /= name, limits);
  }
  return limits;
}

int64_t HostMemoryBytes() {
  const int64_t physical = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  return std::min(physical, ReadCgroupLimits().memory_bytes.value_or(physical));
}

int HostCores() {
  cpu_set_t allowed;
  const double cores = sched_getaffinity(0, sizeof(allowed), &allowed) == 0
                           ? CPU_COUNT(&allowed)
                           : static_cast<double>(sysconf(_SC_NPROCESSORS_ONLN));
  return static_cast<int>(std::ceil(std::min(cores, ReadCgroupLimits().cores.value_or(cores))));
}

}  // namespace tensord
