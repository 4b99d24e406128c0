// Keeps the blocks that a lane freed last, since even a pool takes microseconds to give one out.
#pragma once

#include <algorithm>
#include <mutex>
#include <vector>

#include <absl/functional/function_ref.h>

namespace tensord::server {

// Thread-safe.
class BlockCache {
 public:
  static constexpr int64_t kMostBytes = 16 << 20;
  static constexpr size_t kMostBlocks = 32;

  // The newest block of exactly this size, so that a repeated request gets the same addresses; or
  // null.
  void* Take(int64_t bytes) {
    const std::lock_guard lock(mutex_);
    const auto found = std::ranges::find(blocks_, bytes, &Block::bytes);
    if (found == blocks_.end()) return nullptr;
    void* data = found->data;
    bytes_ -= bytes;
    blocks_.erase(found);
    return data;
  }

  // Calls `release` for a block that is too large, or else for the oldest that must make room.
  void Keep(void* data, int64_t bytes, absl::FunctionRef<void(void*)> release) {
    if (bytes > kMostBytes) return release(data);
    const std::lock_guard lock(mutex_);
    blocks_.insert(blocks_.begin(), {data, bytes});
    bytes_ += bytes;
    while (bytes_ > kMostBytes || blocks_.size() > kMostBlocks) ReleaseOldest(release);
  }

  void Clear(absl::FunctionRef<void(void*)> release) {
    const std::lock_guard lock(mutex_);
    while (!blocks_.empty()) ReleaseOldest(release);
  }

 private:
  struct Block {
    void* data;
    int64_t bytes;
  };

  void ReleaseOldest(absl::FunctionRef<void(void*)> release) {
    release(blocks_.back().data);
    bytes_ -= blocks_.back().bytes;
    blocks_.pop_back();
  }

  std::mutex mutex_;
  std::vector<Block> blocks_;  // Newest first.
  int64_t bytes_ = 0;
};

}  // namespace tensord::server
