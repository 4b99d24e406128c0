// Ops that compute on the host, on a lane whose memory the host cannot read, as a GPU's.
#include "tensord/engine/device/cpu_lane.h"
#include "tensord/server/state/stored_programs.h"
#include "tensord/tests/support/tensors.h"

namespace tensord::test {
namespace {

// Copies are made only when the lane is waited for. What the device holds is scrambled, so a kernel
// that reads or writes it directly gets nonsense.
class DistantLane final : public engine::CpuLane {
 public:
  using CpuLane::CpuLane;

  kernels::Backend backend() const override { return kernels::Backend::kCuda; }

  absl::Status Upload(void* destination, const void* source, int64_t bytes) override {
    queue_.emplace_back([destination, copy = std::string(static_cast<const char*>(source), bytes)] {
      Cross(destination, {copy.data(), std::ssize(copy)});
    });
    return absl::OkStatus();
  }

  absl::Status Transfer(void* destination, const engine::ByteRows& source) override {
    if (--transfers_until_failure == 0) return absl::InternalError("injected");
    queue_.emplace_back([=] { Cross(destination, source); });
    return absl::OkStatus();
  }

  absl::Status Wait() override {
    for (const auto& copy : std::exchange(queue_, {})) copy();
    return absl::OkStatus();
  }

  int transfers_until_failure = 0;

 private:
  static void Cross(void* destination, const engine::ByteRows& source) {
    PackRows(destination, source);
    for (char& byte : std::span(static_cast<char*>(destination), source.bytes * source.count)) {
      byte = static_cast<char>(~byte);
    }
  }

  std::vector<std::function<void()>> queue_;
};

class HostOpTest : public testing::Test {
 protected:
  HostOpTest() {
    auto lane = std::make_unique<DistantLane>(distant_.budget());
    lane_ = lane.get();
    distant_.lanes().Add(std::move(lane));
  }

  template <typename Op>
  static Op WithBoxes(const std::string& options, float shift) {
    Op op = Parse<Op>(options);
    *op.mutable_boxes()->mutable_tensor() =
        ToProto(F32({3, 4}, {shift, 0, 40, 80, 100, 0, 140, 80, 102, 0, 140, 80}));
    *op.mutable_scores()->mutable_tensor() = ToProto(F32({3}, {0.9F, 0.8F, 0.3F}));
    return op;
  }

  // Two frames, with the state stored between them.
  static absl::StatusOr<engine::Outcome> TrackTwice(engine::Device& device) {
    server::Store store;
    const auto first = WithBoxes<v1::TrackOp>("", 0);
    const engine::Step start = {&first, {{.name = "state", .store = true}}};
    TD_RETURN_IF_ERROR(Execute(device, store, {&start, 1}).status());
    const auto second = WithBoxes<v1::TrackOp>("state {name: 'state'}", 3);
    const engine::Step next = {.op = &second, .all = engine::Destination{.fetch = true}};
    return Execute(device, store, {&next, 1});
  }

  static void ExpectEqual(const absl::StatusOr<engine::Outcome>& got,
                          const absl::StatusOr<engine::Outcome>& expected) {
    ASSERT_OK(got);
    ASSERT_OK(expected);
    ASSERT_EQ(got->fetched.size(), expected->fetched.size());
    for (size_t i = 0; i < got->fetched.size(); ++i) {
      const engine::Fetched& output = got->fetched[i];
      EXPECT_EQ(output.tensor.spec, expected->fetched[i].tensor.spec) << output.name;
      EXPECT_EQ(output.tensor.bytes, expected->fetched[i].tensor.bytes) << output.name;
    }
  }

  const std::unique_ptr<engine::Device> cpu_ = engine::OpenCpuDevice(1 << 20);
  engine::Device distant_{"distant", 1 << 20};
  DistantLane* lane_;
};

TEST_F(HostOpTest, TrackingGivesWhatTheCpuDoes) {
  auto outcome = TrackTwice(distant_);
  ExpectEqual(outcome, TrackTwice(*cpu_));
  EXPECT_EQ(Values<int64_t>(*outcome->Find("ids")), (std::vector<int64_t>{1, 2}));
  EXPECT_EQ(outcome->Find("state")->spec.ToString(), "f64 [3, 25]");
}

TEST_F(HostOpTest, FusionGivesWhatTheCpuDoes) {
  auto op = WithBoxes<v1::FuseBoxesOp>("weights: [1, 2]", 0);
  *op.mutable_models()->mutable_tensor() = TensorOfList(std::vector{0, 0, 1}, {3});
  const engine::Step step = {.op = &op, .all = engine::Destination{.fetch = true}};
  server::Store store;
  auto outcome = Execute(distant_, store, {&step, 1});
  ExpectEqual(outcome, Execute(*cpu_, store, {&step, 1}));
  EXPECT_EQ(Values<int32_t>(*outcome->Find("groups")), (std::vector{1, 0, 0}));
}

TEST_F(HostOpTest, AFailedCopyLeaksNothing) {
  int failures = 0;
  for (;; ++failures) {
    lane_->transfers_until_failure = failures + 1;
    const auto outcome = TrackTwice(distant_);
    if (outcome.ok()) break;
    EXPECT_TRUE(Fails(outcome, absl::StatusCode::kInternal, "injected"));
    EXPECT_EQ(distant_.budget().used(), 0);
  }
  EXPECT_GT(failures, 10);
}

}  // namespace
}  // namespace tensord::test
