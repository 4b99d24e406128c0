
#include <tbb/global_control.h>

#include "tensord/server/device/cpu_lane.h"
#include "tensord/server/runtime/executor.h"
#include "tensord/server/runtime/registry.h"
#include "tensord/tests/support/tensors.h"

namespace tensord::test {
namespace {

// Notes the keys that it is given. As after a recording that failed, it launches the work twice.
class ReplayingLane final : public server::CpuLane {
 public:
  using CpuLane::CpuLane;

  bool can_replay() const override { return true; }
  std::span<char> FixedMemory() override { return fixed_; }
  absl::StatusOr<bool> Repeat(const std::string& key,
                              absl::FunctionRef<absl::Status()> launch) override {
    keys.push_back(key);
    TD_RETURN_IF_ERROR(launch());
    TD_RETURN_IF_ERROR(launch());
    return true;
  }

  std::vector<std::string> keys;

 private:
  alignas(kAlignment) std::array<char, 8192> fixed_{};
};

class StretchTest : public testing::Test {
 protected:
  StretchTest() {
    auto lane = std::make_unique<ReplayingLane>(device_.budget());
    lane_ = lane.get();
    device_.lanes().Add(std::move(lane));
  }

  server::Outcome Run(const std::string& steps, const HostTensor& x, double shift = 1) {
    auto request = Parse<v1::RunRequest>("program {" + steps + "}");
    *(*request.mutable_inputs())["x"].mutable_tensor() = ToProto(x);
    (*request.mutable_inputs())["shift"].set_number(shift);
    const server::Call call = server::Registry(device_).Prepare(request).value();
    return Execute(device_, store_, call.steps, {}, call.scope).value();
  }

  // ThreadSanitizer cannot follow oneTBB's threads.
  const tbb::global_control one_thread_{tbb::global_control::max_allowed_parallelism, 1};
  server::Device device_{"replaying", 1 << 26};
  ReplayingLane* lane_;
  server::Store store_;
};

const std::string kAdd = "steps {op {add {a {name: 'x'} b {name: 'shift'}}} outputs {name: 'x'}}";
const std::string kKeep = "steps {op {abs {input {name: 'x'}}} outputs {name: 'y' store: true}}";

TEST_F(StretchTest, TheKeyFollowsEverythingButTheData) {
  EXPECT_EQ(Run(kAdd + kKeep, F32({2}, {1, 2})).replayed_steps, 2);
  const server::TensorRef first = store_.Find("y").value();
  Run(kAdd + kKeep, F32({2}, {5, 6}));
  EXPECT_EQ(lane_->keys[1], lane_->keys[0]);
  EXPECT_EQ(static_cast<const float*>(first->buffer.get())[1], 3);
  EXPECT_EQ(static_cast<const float*>(store_.Find("y").value()->buffer.get())[1], 7);

  Run(kAdd + kKeep, F32({2}, {5, 6}), 2);
  Run(kAdd + kKeep, F32({1, 2}, {5, 6}));
  Run(kAdd + kKeep, Zeros(DType::kI32, {2}));
  Run(kKeep + kAdd, F32({2}, {5, 6}));
  EXPECT_EQ(std::set(lane_->keys.begin(), lane_->keys.end()).size(), 5);
}

TEST_F(StretchTest, StepsThatWaitOrAreLargeAreLeftOut) {
  const std::string nms = R"(
      steps {op {sum {input {name: 'x'} axes: 1}} outputs {name: 'scores'}}
      steps {op {nms {boxes {name: 'x'} scores {name: 'scores'}}}})";
  EXPECT_EQ(Run(kAdd + nms + kAdd + kKeep, F32({1, 4}, {0, 0, 1, 1})).replayed_steps, 4);
  EXPECT_EQ(lane_->keys.size(), 2);
  EXPECT_EQ(static_cast<const float*>(store_.Find("y").value()->buffer.get())[3], 3);
  EXPECT_EQ(Run(kKeep, F32({1}, {0})).replayed_steps, 0);
  EXPECT_EQ(Run(kAdd + kKeep, Zeros(DType::kF32, {3 << 19})).replayed_steps, 0);
  ASSERT_OK(store_.Remove("y"));
  EXPECT_EQ(device_.budget().used(), 0);
}

}  // namespace
}  // namespace tensord::test
