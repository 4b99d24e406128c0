#pragma once

#include <malloc.h>

#include <absl/synchronization/mutex.h>

namespace tensord {

// For a program's main(), since it affects the whole process.
inline void TuneProcess() {
  // glibc returns each large block to the kernel when it is freed, so a message of a few megabytes
  // would spend most of its time in page faults.
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 256 << 20);
  // Debian builds Abseil with this on, which puts each of gRPC's locks behind one global lock.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
}

}  // namespace tensord
