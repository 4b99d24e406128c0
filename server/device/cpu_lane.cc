#include "tensord/server/device/cpu_lane.h"

#include <sys/mman.h>

#include <cstdlib>

#include <tbb/global_control.h>

#include "tensord/core/host.h"
#include "tensord/server/device/device.h"

namespace tensord::server {

absl::Status CpuLane::Upload(void* destination, const void* source, int64_t bytes) {
  CopyRuns(destination, {source, bytes});
  return absl::OkStatus();
}

absl::Status CpuLane::Transfer(void* destination, const Runs& source) {
  CopyRuns(destination, source);
  return absl::OkStatus();
}

absl::StatusOr<void*> CpuLane::AllocateRaw(int64_t bytes) {
  // Large scratch is touched at random, once: huge pages spare it most faults and TLB misses.
  constexpr int64_t kHugePage = 2 << 20;
  const bool huge = bytes >= 2 * kHugePage;
  // Not posix_memalign. Before glibc 2.38 it cannot reuse a block that it gave out, once a small
  // allocation has taken the gap before that, and so the heap grows with each request.
  const int64_t alignment = huge ? kHugePage : kAlignment;
  char* const block = static_cast<char*>(std::malloc(bytes + alignment));
  if (block == nullptr) return absl::ResourceExhaustedError("the host is out of memory");
  char* const data = block + alignment - reinterpret_cast<uintptr_t>(block) % alignment;
  reinterpret_cast<void**>(data)[-1] = block;
  if (huge) madvise(data, bytes, MADV_HUGEPAGE);
  return data;
}

void CpuLane::FreeRaw(void* data, int64_t /*bytes*/) { std::free(static_cast<void**>(data)[-1]); }

std::unique_ptr<Device> OpenCpuDevice(std::optional<int64_t> memory_limit) {
  const size_t threads =
      tbb::global_control::active_value(tbb::global_control::max_allowed_parallelism);
  auto device = std::make_unique<Device>(
      absl::StrCat("CPU, ", threads, threads == 1 ? " thread" : " threads"),
      memory_limit.value_or(HostMemoryBytes() / 2));
  // More lanes than threads, so that long requests leave room for short ones.
  for (size_t i = 0; i < threads + 4; ++i) {
    device->lanes().Add(std::make_unique<CpuLane>(device->budget()));
  }
  return device;
}

}  // namespace tensord::server
