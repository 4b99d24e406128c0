// The standard mutexes, with the annotations that let Clang check which fields each one guards.
// Abseil's own are slow in a process that leaves their deadlock detector on.
#pragma once

#include <mutex>
#include <shared_mutex>

#include <absl/base/thread_annotations.h>

namespace tensord {

class ABSL_LOCKABLE Mutex : public std::mutex {
 public:
  // Tells Clang that the caller holds the mutex, where it cannot see that.
  void AssumeHeld() const ABSL_ASSERT_EXCLUSIVE_LOCK() {}
};

class ABSL_LOCKABLE SharedMutex : public std::shared_mutex {
 public:
  void AssumeReaderHeld() const ABSL_ASSERT_SHARED_LOCK() {}
};

template <typename Standard, typename Annotated>
class ABSL_SCOPED_LOCKABLE ExclusiveLock : public std::unique_lock<Standard> {
  using Base = std::unique_lock<Standard>;

 public:
  explicit ExclusiveLock(Annotated& mutex) ABSL_EXCLUSIVE_LOCK_FUNCTION(mutex) : Base(mutex) {}
  ~ExclusiveLock() ABSL_UNLOCK_FUNCTION() {}  // NOLINT(modernize-use-equals-default)

  void lock() ABSL_EXCLUSIVE_LOCK_FUNCTION() { Base::lock(); }
  void unlock() ABSL_UNLOCK_FUNCTION() { Base::unlock(); }
};

using MutexLock = ExclusiveLock<std::mutex, Mutex>;
using WriterLock = ExclusiveLock<std::shared_mutex, SharedMutex>;

class ABSL_SCOPED_LOCKABLE ReaderLock : public std::shared_lock<std::shared_mutex> {
 public:
  explicit ReaderLock(SharedMutex& mutex) ABSL_SHARED_LOCK_FUNCTION(mutex) : shared_lock(mutex) {}
  ~ReaderLock() ABSL_UNLOCK_FUNCTION() {}  // NOLINT(modernize-use-equals-default)
};

}  // namespace tensord
