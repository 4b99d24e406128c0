#include "tensord/kernels/cuda/block_cache.h"

#include <array>

#include <gtest/gtest.h>

namespace tensord::test {
namespace {

using kernels::BlockCache;

class BlockCacheTest : public testing::Test {
 protected:
  void* Block(size_t number) { return &places_.at(number); }
  void Keep(size_t number, int64_t bytes) {
    cache_.Keep(Block(number), bytes, [&](void* block) { released_.push_back(block); });
  }

  std::array<char, BlockCache::kMostBlocks + 1> places_{};
  BlockCache cache_;
  std::vector<void*> released_;
};

TEST_F(BlockCacheTest, GivesTheNewestOfTheSizeOnce) {
  Keep(0, 256);
  Keep(1, 256);
  Keep(2, 1024);
  EXPECT_EQ(cache_.Take(512), nullptr);
  EXPECT_EQ(cache_.Take(256), Block(1));
  EXPECT_EQ(cache_.Take(256), Block(0));
  EXPECT_EQ(cache_.Take(256), nullptr);
  EXPECT_TRUE(released_.empty());
  cache_.Clear([&](void* block) { released_.push_back(block); });
  EXPECT_EQ(released_, std::vector{Block(2)});
}

TEST_F(BlockCacheTest, TheOldestMakeRoom) {
  for (size_t i = 0; i <= BlockCache::kMostBlocks; ++i) Keep(i, 256);
  EXPECT_EQ(released_, std::vector{Block(0)});
  Keep(0, BlockCache::kMostBytes - 256);
  EXPECT_EQ(released_.size(), BlockCache::kMostBlocks);
  EXPECT_EQ(cache_.Take(256), Block(BlockCache::kMostBlocks));
}

TEST_F(BlockCacheTest, ALargeBlockDisplacesNothing) {
  Keep(0, BlockCache::kMostBytes);
  Keep(1, BlockCache::kMostBytes + 1);
  EXPECT_EQ(released_, std::vector{Block(1)});
  EXPECT_EQ(cache_.Take(BlockCache::kMostBytes), Block(0));
  Keep(0, BlockCache::kMostBytes);
  EXPECT_EQ(released_.size(), 1);
}

}  // namespace
}  // namespace tensord::test
