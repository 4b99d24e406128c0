// Shared regions, on a lane that works late and a GPU that is pretended.
#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>

#include <numeric>

#include "tensord/server/state/region_table.h"
#include "tensord/server/state/stored_programs.h"
#include "tensord/tests/runtime/late_lane.h"
#include "tensord/tests/support/tensors.h"

namespace tensord::test {
namespace {

using absl::StatusCode;

constexpr int64_t kBytes = 1 << 20;

// Every handle opens the same memory.
class FakeMapper final : public engine::Mapper {
 public:
  absl::StatusOr<std::shared_ptr<void>> Pin(std::span<char> pages) override {
    if (!can_pin) return absl::InternalError("no pinning");
    return Counted(pages.data());
  }
  absl::StatusOr<Imported> Import(std::string_view /*handle*/) override {
    return Imported{Counted(memory), kBytes};
  }

  alignas(engine::Lane::kAlignment) char memory[kBytes] = {};
  bool can_pin = false;
  std::atomic<int> mappings = 0;

 private:
  std::shared_ptr<char> Counted(char* data) {
    ++mappings;
    return {data, [this](char* /*data*/) { --mappings; }};
  }
};

class RegionTest : public testing::Test {
 protected:
  RegionTest() {
    auto lane = std::make_unique<LateLane>(device_.budget());
    lane_ = lane.get();
    device_.lanes().Add(std::move(lane));
    std::iota(counting_.begin(), counting_.end(), 0);
    EXPECT_EQ(pwrite(file_.get(), counting_.data(), kBytes, 0), kBytes);
    std::memcpy(mapper_->memory, counting_.data(), kBytes);
  }
  ~RegionTest() override { shm_unlink(key_.c_str()); }

  // By default the whole of the system memory, as "r".
  absl::Status Register(const std::string& changes = "") {
    auto request = Parse<v1::RegisterRegionRequest>(
        absl::StrCat("name: 'r' system_key: '", key_, "' length: ", kBytes));
    request.MergeFrom(Parse<v1::RegisterRegionRequest>(changes));
    return regions_.Register(request);
  }

  absl::Status RegisterCuda(const std::string& changes = "") {
    return Register(absl::StrCat("cuda_handle: '", std::string(64, 'h'), "' ", changes));
  }

  // Fetches a copy of `count` integers, to the window if there is one.
  absl::StatusOr<engine::Outcome> Copy(int64_t offset, int64_t count,
                                       const std::string& window = "") {
    const auto op = Parse<v1::CopyOp>(absl::StrCat(
        "input {shared {region: 'r' dtype: D_TYPE_I32 offset: ", offset, " shape: ", count, "}}"));
    const engine::Step step = {&op, {{.name = "out", .fetch = true}}};
    google::protobuf::Map<std::string, v1::Window> windows;
    if (!window.empty()) windows["out"] = Parse<v1::Window>("region: 'r' " + window);
    return Execute(device_, store_, {&step, 1}, {}, {}, {&regions_, nullptr, &windows});
  }

  std::vector<int32_t> Counting(int first, int count) const {
    return {counting_.begin() + first, counting_.begin() + first + count};
  }

  // Through a window in the second half, and back.
  void ExpectRoundTrips(int first_in_region) {
    for (const int count : {0, 5, 100'000}) {
      const auto written = Copy(12, count, "offset: 500000 length: 400000");
      ASSERT_OK(written);
      EXPECT_TRUE(written->fetched.empty());
      EXPECT_EQ(written->written.at(0).spec.elements(), count);
      auto read = Copy(500'000, count);
      ASSERT_OK(read);
      EXPECT_EQ(Values<int32_t>(*read->Find("out")), Counting(first_in_region + 3, count));
    }
  }

  const std::string key_ = absl::StrCat("/tensord-test-", getpid());
  FileDescriptor file_{shm_open(key_.c_str(), O_RDWR | O_CREAT | O_EXCL, 0600)};
  std::vector<int32_t> counting_ = std::vector<int32_t>(kBytes / 4);
  const std::unique_ptr<FakeMapper> mapper_ = std::make_unique<FakeMapper>();
  engine::Device device_{"late", 8 << 20};
  LateLane* lane_;
  server::Store store_;
  server::RegionTable regions_{mapper_.get(), true};
};

TEST_F(RegionTest, SystemMemoryGoesThroughStagingThatIsSmallerThanIt) {
  lane_->StageUploadsIn(16 << 10);
  ASSERT_OK(Register("offset: 40 length: 1000000"));
  EXPECT_EQ(regions_.List()->at(0).kind(), v1::REGION_KIND_SYSTEM);
  ExpectRoundTrips(10);
}

TEST_F(RegionTest, PinnedMemoryMayStartWithinAPage) {
  mapper_->can_pin = true;
  ASSERT_OK(Register("offset: 5000 length: 1000000"));
  EXPECT_EQ(regions_.List()->at(0).kind(), v1::REGION_KIND_PINNED);
  ExpectRoundTrips(1250);
  ASSERT_OK(regions_.Unregister("r"));
  EXPECT_EQ(mapper_->mappings, 0);
}

TEST_F(RegionTest, CudaMemoryIsReadAndWritten) {
  ASSERT_OK(RegisterCuda("offset: 40 length: 1000000"));
  ExpectRoundTrips(10);
}

TEST_F(RegionTest, AnAlignedHeadInCudaMemoryNeedsNoCopy) {
  ASSERT_OK(RegisterCuda());
  const float head[] = {3, 1, 6, 2, 0.9F};
  for (const int offset : {256, 260}) {
    std::memcpy(mapper_->memory + offset, head, sizeof(head));
    const auto op = Parse<v1::DetectOp>(absl::StrCat(
        "head: HEAD_YOLOV8 predictions {shared {region: 'r' dtype: D_TYPE_F32 shape: [1, 5, 1] ",
        "offset: ", offset, "}}"));
    const engine::Step step = {&op, {{.name = "boxes", .fetch = true}}};
    engine::Program program;
    ASSERT_OK(PlanOnStore(store_, {}, {&regions_}, {&step, 1}, program));
    auto outcome = QueueAndExecute(device_, program, {}, {});
    ASSERT_OK(outcome);
    EXPECT_EQ(Values<float>(*outcome->Find("boxes")), (std::vector<float>{0, 0, 6, 2}));
    EXPECT_EQ(program.inputs[0].view.data == mapper_->memory + offset, offset == 256);
  }
}

TEST_F(RegionTest, BadRegistrationsAreNamedAndLeaveNothingOpen) {
  const std::pair<std::string, const char*> cases[] = {
      {"system_key: '/a/b'", "no slash but a first"},
      {"system_key: '//a'", "no slash but a first"},
      {"system_key: 'a\\0b'", "no NUL"},
      {"system_key: '" + std::string(256, 'k') + "'", "1 to 255 bytes"},
      {"system_key: '" + key_ + "-absent'", "No such file"},
      {"offset: 8", "range within 1048576 bytes, got 1048576 bytes at 8"},
      {"offset: -8", "range within"},
      {"offset: 9223372036854775800", "range within"},
      {"offset: 4 length: 8", "multiple of 8"},
      {"length: -1", "1 or more"},
      {"name: 'a\\nb'", "name"},
      {"cuda_handle: 'short'", "expected 64 bytes, got 5"},
      {"owner_key: '" + key_ + "'", "expected a flock"}};
  for (const auto& [changes, message] : cases) {
    EXPECT_TRUE(Fails(Register(changes), StatusCode::kInvalidArgument, message)) << changes;
  }
  EXPECT_TRUE(Fails(RegisterCuda("offset: 8"), StatusCode::kInvalidArgument, "range within"));
  EXPECT_TRUE(
      Fails(Register("length: 9000000000000000"), StatusCode::kResourceExhausted, "half of"));
  EXPECT_TRUE(regions_.List()->empty());
  EXPECT_EQ(mapper_->mappings, 0);
}

TEST_F(RegionTest, NamesAreUniqueAndLimited) {
  ASSERT_OK(Register());
  EXPECT_TRUE(Fails(Register(), StatusCode::kAlreadyExists, "'r'"));
  for (int i = 1; i < 256; ++i) ASSERT_OK(Register(absl::StrCat("name: '", i, "'")));
  EXPECT_TRUE(Fails(Register("name: 'more'"), StatusCode::kResourceExhausted, "at most 256"));
}

TEST_F(RegionTest, EveryUseIsChecked) {
  EXPECT_TRUE(Fails(Copy(0, 1), StatusCode::kNotFound, "no region is registered as 'r'"));
  ASSERT_OK(Register("length: 64"));
  const auto invalid = StatusCode::kInvalidArgument;
  EXPECT_TRUE(Fails(Copy(4, 16), invalid, "range within 64 bytes, got 64 bytes at 4"));
  EXPECT_TRUE(Fails(Copy(-4, 1), invalid, "range within"));
  EXPECT_TRUE(Fails(Copy(INT64_MAX - 3, 2), invalid, "range within"));
  EXPECT_TRUE(Fails(Copy(2, 1), invalid, "multiple of 4 for i32"));
  EXPECT_TRUE(Fails(Copy(0, 2, "length: 7"), invalid, "the window 'out': length: expected 8"));
  EXPECT_TRUE(Fails(Copy(0, 2, "offset: 60 length: 8"), invalid, "range within"));
  EXPECT_TRUE(Fails(Copy(0, 2, "offset: 1 length: 8"), invalid, "multiple of 4"));
}

TEST_F(RegionTest, ARequestKeepsARegionThatIsUnregisteredUnderIt) {
  ASSERT_OK(RegisterCuda());
  lane_->before_wait = [this] {
    ASSERT_OK(regions_.Unregister("r"));
    EXPECT_EQ(mapper_->mappings, 1);
  };
  auto outcome = Copy(0, 5);
  ASSERT_OK(outcome);
  EXPECT_EQ(Values<int32_t>(*outcome->Find("out")), Counting(0, 5));
  EXPECT_EQ(mapper_->mappings, 0);
}

TEST_F(RegionTest, ShrinkingFailsOnlyWhatIsCutOff) {
  ASSERT_OK(Register());
  lane_->before_wait = [this] { EXPECT_EQ(ftruncate(file_.get(), 100), 0); };
  const auto shorter = [](const auto& outcome) {
    return Fails(outcome, StatusCode::kFailedPrecondition, "shorter than when it was registered");
  };
  EXPECT_TRUE(shorter(Copy(0, 100'000)));
  EXPECT_TRUE(shorter(Copy(0, 100'000)));
  EXPECT_TRUE(shorter(Copy(0, 5, "offset: 8000 length: 20")));
  EXPECT_EQ(device_.budget().used(), 0);
  ASSERT_OK(Copy(0, 25));
}

TEST_F(RegionTest, ARegionGoesWithItsOwnersLock) {
  ASSERT_EQ(flock(file_.get(), LOCK_SH), 0);
  ASSERT_OK(Register("owner_key: '" + key_ + "'"));
  regions_.ForgetOrphans();
  ASSERT_OK(regions_.Find("r"));
  file_ = FileDescriptor();
  regions_.ForgetOrphans();
  EXPECT_TRUE(regions_.List()->empty());
}

}  // namespace
}  // namespace tensord::test
