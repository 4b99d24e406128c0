#include "tensord/engine/device/memory.h"

#include <sys/mman.h>

#include <cstdlib>

namespace tensord::engine {

absl::StatusOr<kernels::Buffer> Memory::Take(int64_t bytes) {
  bytes = std::max<int64_t>(bytes, 1);
  TD_RETURN_IF_ERROR(budget_.Reserve(AlignedBytes(bytes)));
  const absl::StatusOr<void*> data = AllocateRaw(bytes);
  if (!data.ok()) {
    budget_.Release(AlignedBytes(bytes));
    return InContext(absl::StrCat("allocating ", BytesText(bytes)), data.status());
  }
  return kernels::Buffer(*data, {this, bytes});
}

void Memory::Free(void* data, int64_t bytes) {
  FreeRaw(data, bytes);
  budget_.Release(AlignedBytes(bytes));
}

absl::StatusOr<void*> HostMemory::AllocateRaw(int64_t bytes) {
  // Large scratch is used once and accessed at random, so huge pages avoid most of its page faults
  // and TLB misses.
  constexpr int64_t kHugePage = 2 << 20;
  const bool huge = bytes >= 2 * kHugePage;
  // Align by hand. Before glibc 2.38, posix_memalign cannot reuse a freed block once a small
  // allocation has taken the gap in front of it, so the heap would grow with each request.
  const int64_t alignment = huge ? kHugePage : kernels::Context::kAlignment;
  char* const block = static_cast<char*>(std::malloc(bytes + alignment));
  if (block == nullptr) return absl::ResourceExhaustedError("the host is out of memory");
  char* const data = block + alignment - reinterpret_cast<uintptr_t>(block) % alignment;
  reinterpret_cast<void**>(data)[-1] = block;
  if (huge) madvise(data, bytes, MADV_HUGEPAGE);
  return data;
}

void HostMemory::FreeRaw(void* data, int64_t /*bytes*/) {
  std::free(static_cast<void**>(data)[-1]);
}

}  // namespace tensord::engine
