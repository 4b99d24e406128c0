#include "tensord/engine/models/batched_network.h"

#include <thread>

#include "tensord/engine/device/cpu_lane.h"
#include "tensord/tests/support/tensors.h"

namespace tensord::test {
namespace {

// Notes the batch size of each run. Above a batch of one, its warm-up seems far too slow.
class DisturbedSession final : public engine::Session {
 public:
  explicit DisturbedSession(std::vector<int64_t>& runs) : runs_(runs) {}

  absl::StatusOr<std::vector<TensorSpec>> WarmUp(std::span<const TensorSpec> inputs) override {
    if (inputs[0].dim(0) > 1) std::this_thread::sleep_for(std::chrono::milliseconds(5));
    return std::vector{inputs[0]};
  }
  absl::Status Run(const engine::Interrupt& /*interrupt*/, Views inputs,
                   Views /*outputs*/) override {
    runs_.push_back(inputs[0].spec.dim(0));
    return absl::OkStatus();
  }
  const engine::SessionStream& stream() const override { return stream_; }
  absl::Status Capture(Views /*inputs*/, Views /*outputs*/) override { return absl::OkStatus(); }
  int64_t memory_bytes() const override { return 0; }

 private:
  std::vector<int64_t>& runs_;
  engine::SessionStream stream_;
};

TEST(BatchedNetworkTest, ADisturbedWarmUpDoesNotCutBatchesIntoSmallParts) {
  const auto device = engine::OpenCpuDevice(std::nullopt);
  const engine::ModelRuntime::Trial trial = {TensorSpec::Make(DType::kF32, {1, 1}).value()};
  const engine::Port port = {"x", DType::kF32, {-1, 1}};
  std::vector<int64_t> runs;
  const auto network = engine::LoadBatchedNetwork(
      *device,
      {.facts = {.inputs = {port}, .outputs = {port}},
       .trials = {&trial, 1},
       .batch_sizes = {1, 2}},
      [&](int64_t /*batch*/) { return std::make_unique<DisturbedSession>(runs); });
  ASSERT_OK(network);

  std::array<float, 4> values = {};
  const TensorView batch = {engine::WithBatch(trial[0], 4), values.data()};
  const std::array views = {&batch};
  engine::CpuLane lane(device->budget());
  const engine::Interrupt never;
  lane.Begin(never);
  ASSERT_OK((*network)->Run(lane, views, views));
  EXPECT_EQ(runs, (std::vector<int64_t>{2, 2}));
}

}  // namespace
}  // namespace tensord::test
