#pragma once

#include <malloc.h>

namespace tensord {

// Stops glibc from returning each large block to the kernel when it is freed. Otherwise a message
// of a few megabytes spends most of its time in page faults. For a program's main(), since it
// affects the whole process.
inline void KeepFreedHeapMemory() {
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 256 << 20);
}

}  // namespace tensord
