// Keeps the blocks that a context freed last, since even a pool takes microseconds to give one out.
#pragma once

#include <algorithm>
#include <vector>

#include <absl/functional/function_ref.h>

#include "tensord/core/mutex.h"

namespace tensord::kernels {

// Thread-safe.
class BlockCache {
 public:
  static constexpr int64_t kMostBytes = 16 << 20;
  static constexpr size_t kMostBlocks = 32;

  // The newest block of exactly this size, so that a repeated request gets the same addresses; or
  // null.
  void* Take(int64_t bytes) {
    const MutexLock lock(mutex_);
    const auto found = std::ranges::find(blocks_, bytes, &Block::bytes);
    if (found == blocks_.end()) return nullptr;
    void* data = found->data;
    bytes_ -= bytes;
    blocks_.erase(found);
    return data;
  }

  // Caches a block, and calls `release` on the oldest blocks to make room. A block that is too
  // large to cache is released at once.
  void Keep(void* data, int64_t bytes, absl::FunctionRef<void(void*)> release) {
    if (bytes > kMostBytes) return release(data);
    const MutexLock lock(mutex_);
    blocks_.insert(blocks_.begin(), {data, bytes});
    bytes_ += bytes;
    while (bytes_ > kMostBytes || blocks_.size() > kMostBlocks) ReleaseOldest(release);
  }

  void Clear(absl::FunctionRef<void(void*)> release) {
    const MutexLock lock(mutex_);
    while (!blocks_.empty()) ReleaseOldest(release);
  }

 private:
  struct Block {
    void* data;
    int64_t bytes;
  };

  void ReleaseOldest(absl::FunctionRef<void(void*)> release) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    release(blocks_.back().data);
    bytes_ -= blocks_.back().bytes;
    blocks_.pop_back();
  }

  Mutex mutex_;
  std::vector<Block> blocks_ ABSL_GUARDED_BY(mutex_);  // Newest first.
  int64_t bytes_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace tensord::kernels
