// Which steps a lane is asked to replay, and under which key.
#include <tbb/global_control.h>

#include "tensord/engine/device/cpu_lane.h"
#include "tensord/engine/device/replayer.h"
#include "tensord/server/state/registry.h"
#include "tensord/server/state/stored_programs.h"
#include "tensord/tests/support/tensors.h"

namespace tensord::test {
namespace {

// Notes the keys that it is given. As after a recording that failed, it launches the work twice.
class ReplayingLane final : public engine::CpuLane, private engine::Replayer {
 public:
  using CpuLane::CpuLane;

  Replayer* replayer() override { return this; }
  std::span<char> FixedMemory() override { return fixed_; }
  absl::StatusOr<bool> Repeat(const std::string& key, Launcher launch) override {
    keys.push_back(key);
    TD_RETURN_IF_ERROR(launch(*this));
    TD_RETURN_IF_ERROR(launch(*this));
    return true;
  }

  std::vector<std::string> keys;

 private:
  alignas(kAlignment) std::array<char, 8192> fixed_{};
};

class ReplayTest : public testing::Test {
 protected:
  ReplayTest() {
    auto lane = std::make_unique<ReplayingLane>(device_.budget());
    lane_ = lane.get();
    device_.lanes().Add(std::move(lane));
  }

  engine::Outcome Run(const std::string& steps, const HostTensor& x, double shift = 1) {
    auto request = Parse<v1::RunRequest>("program {" + steps + "}");
    *(*request.mutable_inputs())["x"].mutable_tensor() = ToProto(x);
    (*request.mutable_inputs())["shift"].set_number(shift);
    const engine::Invocation call = server::Registry(device_).Prepare(request).value();
    return Execute(device_, store_, call.steps, {}, call.scope).value();
  }

  // ThreadSanitizer cannot follow oneTBB's threads.
  const tbb::global_control one_thread_{tbb::global_control::max_allowed_parallelism, 1};
  engine::Device device_{"replaying", 1 << 26};
  ReplayingLane* lane_;
  server::Store store_;
};

const std::string kAdd = "steps {op {add {a {name: 'x'} b {name: 'shift'}}} outputs {name: 'x'}}";
const std::string kKeep = "steps {op {abs {input {name: 'x'}}} outputs {name: 'y' store: true}}";

TEST_F(ReplayTest, TheKeyFollowsEverythingButTheData) {
  EXPECT_EQ(Run(kAdd + kKeep, F32({2}, {1, 2})).replayed_steps, 2);
  const engine::TensorRef first = store_.Find("y").value();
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

TEST_F(ReplayTest, StepsThatWaitOrAreLargeAreLeftOut) {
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
