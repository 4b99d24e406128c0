// Uploads through a lane's staging memory.
#include <numeric>

#include <tbb/global_control.h>

#include "tensord/engine/device/upload.h"
#include "tensord/server/grpc/stream_copy.h"
#include "tensord/tests/runtime/late_lane.h"
#include "tensord/tests/support/tensors.h"

namespace tensord::test {
namespace {

TEST(StagingTest, AStreamingCopyTakesAnyAlignmentAndLength) {
  std::array<char, 256> source = {};
  std::iota(source.begin(), source.end(), char{1});
  for (size_t start = 0; start < 64; ++start) {
    for (size_t bytes = 0; bytes < 200; ++bytes) {
      std::array<char, 300> copied = {};
      std::array<char, 300> expected = {};
      server::StreamCopy(&copied[start], &source[start % 7], bytes);
      std::copy_n(&source[start % 7], bytes, &expected[start]);
      ASSERT_EQ(copied, expected) << bytes << " bytes at " << start;
    }
  }
}

TEST(StagingTest, ALargeUploadArrivesWholeOrReportsThePartThatFailed) {
  // ThreadSanitizer cannot see how oneTBB orders its threads.
  const tbb::global_control one_thread(tbb::global_control::max_allowed_parallelism, 1);
  engine::Budget budget(0);
  LateLane lane(budget);
  lane.StageUploadsIn(1 << 20);
  std::string source((3 << 20) + 5, '\0');
  for (size_t i = 0; i < source.size(); ++i) source[i] = static_cast<char>(i % 251);
  for (const int64_t bad_byte : {-1, 2'000'000}) {
    std::string uploaded(source.size(), '\0');
    const absl::Status status = UploadFrom(
        lane, uploaded.data(), std::ssize(source), [&](int64_t offset, std::span<char> part) {
          source.copy(part.data(), part.size(), offset);
          const bool bad = offset <= bad_byte && bad_byte < offset + std::ssize(part);
          return bad ? absl::DataLossError("planted") : absl::OkStatus();
        });
    ASSERT_OK(lane.Wait());
    EXPECT_EQ(status.ok(), bad_byte < 0);
    EXPECT_EQ(uploaded == source, bad_byte < 0);
  }
}

}  // namespace
}  // namespace tensord::test
