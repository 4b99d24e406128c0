// The queue for lanes, and the batching of requests that wait in it.
#include <future>
#include <thread>

#include <tbb/global_control.h>

#include "tensord/engine/exec/batcher.h"
#include "tensord/engine/models/network.h"
#include "tensord/kernels/device_loss.h"
#include "tensord/server/state/stored_programs.h"
#include "tensord/tests/runtime/late_lane.h"
#include "tensord/tests/support/tensors.h"

namespace tensord::test {
namespace {

using absl::StatusCode;
using engine::Demand;
using engine::Interrupt;
using engine::Lease;
using engine::Outcome;

class QueueTest : public testing::Test {
 protected:
  void AddLanes(int count) {
    for (int i = 0; i < count; ++i) {
      auto lane = std::make_unique<LateLane>(device_.budget());
      last_lane_ = lane.get();
      lanes_.Add(std::move(lane));
    }
  }

  // Starts `work` on a thread, and returns once it is in the queue.
  template <typename Work>
  auto Queued(const Work& work) {
    const int64_t before = lanes_.queued();
    auto future = std::async(std::launch::async, work);
    while (lanes_.queued() == before) std::this_thread::yield();
    return future;
  }

  auto QueuedWith(const Demand& demand) {
    return Queued([this, demand] { return lanes_.Acquire(never_, demand).status(); });
  }

  // The head has one anchor, whose box is 0, 0, 2 * centre, 2.
  absl::StatusOr<Outcome> Detect(float centre, const Interrupt& interrupt = {},
                                 const std::string& options = "") {
    auto op = Parse<v1::DetectOp>("head: HEAD_YOLOV8 " + options);
    *op.mutable_predictions()->mutable_tensor() =
        ToProto(F32({1, 5, 1}, {centre, 1, 2 * centre, 2, 0.9F}));
    const engine::Step step = {.op = &op, .all = engine::Destination{.fetch = true}};
    engine::Program program;
    TD_RETURN_IF_ERROR(
        PlanOnStore(store_, {}, {.origin = {.stateless = true}}, {&step, 1}, program));
    return batcher_.Run(program, interrupt);
  }

  auto QueuedDetect(float centre, const Interrupt& interrupt = {},
                    const std::string& options = "") {
    return Queued([=, this] { return Detect(centre, interrupt, options); });
  }

  // Returns how many requests it was run with.
  static int ExpectBox(absl::StatusOr<Outcome> outcome, float centre) {
    EXPECT_TRUE(outcome.ok()) << outcome.status();
    if (!outcome.ok()) return 0;
    EXPECT_EQ(Values<float>(*outcome->Find("boxes")), (std::vector<float>{0, 0, 2 * centre, 2}));
    return outcome->batched_requests;
  }

  // ThreadSanitizer cannot follow oneTBB's threads.
  const tbb::global_control one_thread_{tbb::global_control::max_allowed_parallelism, 1};
  const Interrupt never_;
  engine::Device device_{"late", 1 << 20};
  engine::LanePool& lanes_ = device_.lanes();
  LateLane* last_lane_ = nullptr;
  server::Store store_;
  engine::Batcher batcher_{device_, 3};
};

TEST_F(QueueTest, ServesInOrderOfArrival) {
  AddLanes(1);
  Lease held = *lanes_.Acquire(never_);
  std::vector<int> order;
  std::array<std::future<void>, 5> waiting;
  for (int i = 0; i < 5; ++i) {
    waiting[i] = Queued([&, i] {
      const auto lane = lanes_.Acquire(never_);
      order.push_back(i);
    });
  }
  held.reset();
  for (const auto& future : waiting) future.wait();
  EXPECT_EQ(order, (std::vector{0, 1, 2, 3, 4}));
}

TEST_F(QueueTest, IsBoundedInRequestsAndInBytes) {
  AddLanes(1);
  lanes_.queue().Limit({.requests = 2, .bytes = 1 << 20});
  Lease held = *lanes_.Acquire(never_);
  auto longer_than_the_limit = QueuedWith({.held_bytes = 2 << 20});
  EXPECT_TRUE(Fails(lanes_.Acquire(never_, {.held_bytes = 1 << 19}), StatusCode::kResourceExhausted,
                    "1 waiting that hold 2"));
  auto short_one = QueuedWith({.held_bytes = 100});
  EXPECT_TRUE(Fails(lanes_.Acquire(never_), StatusCode::kResourceExhausted, "queue is full"));
  auto later_part = QueuedWith({.admitted = true});
  held.reset();
  for (auto* waiting : {&longer_than_the_limit, &short_one, &later_part}) ASSERT_OK(waiting->get());
  EXPECT_EQ(lanes_.queued(), 0);
}

TEST_F(QueueTest, LargeRequestsLeaveTwoLanesToSmallOnes) {
  AddLanes(3);
  Lease large = *lanes_.Acquire(never_, {.large = true});
  auto second_large = QueuedWith({.large = true});
  EXPECT_EQ(ExpectBox(Detect(3), 3), 1);
  const Lease small[] = {lanes_.TryAcquire(never_), lanes_.TryAcquire(never_)};
  EXPECT_TRUE(small[0] != nullptr && small[1] != nullptr);
  EXPECT_EQ(lanes_.queued(), 1);
  large.reset();
  ASSERT_OK(second_large.get());
}

TEST_F(QueueTest, ConnectionsTakeTurns) {
  AddLanes(1);
  Lease held = *lanes_.Acquire(never_);
  const std::string connections = "abc";
  std::string order;
  std::vector<std::future<void>> waiting;
  for (const char name : std::string("aaabbc")) {
    waiting.push_back(Queued([&, name] {
      const auto lane = lanes_.Acquire(never_, {.connection = &connections[name - 'a']});
      order += name;
    }));
  }
  held.reset();
  for (const auto& future : waiting) future.wait();
  EXPECT_EQ(order, "abcaba");
}

TEST_F(QueueTest, AConnectionThatFillsTheQueueGivesWayToAnother) {
  AddLanes(1);
  lanes_.queue().Limit({.requests = 2});
  const std::array<char, 3> connections = {};
  const auto acquire = [&](int connection) {
    return lanes_.Acquire(never_, {.connection = &connections[connection]}).status();
  };
  Lease held = *lanes_.Acquire(never_);
  auto first = Queued([&] { return acquire(0); });
  auto second = Queued([&] { return acquire(0); });
  auto other = std::async(std::launch::async, acquire, 1);
  EXPECT_TRUE(Fails(second.get(), StatusCode::kResourceExhausted, "queue is full"));
  // Each now has one waiting, so none has to give way.
  EXPECT_TRUE(Fails(acquire(2), StatusCode::kResourceExhausted, "queue is full"));
  auto large = QueuedWith({.large = true});
  held.reset();
  for (auto* waiting : {&first, &other, &large}) ASSERT_OK(waiting->get());
}

TEST_F(QueueTest, OneConnectionLeavesALaneToTheLargeRequestsOfOthers) {
  AddLanes(5);
  const std::array<char, 2> connections = {};
  const Demand greedy = {.large = true, .connection = connections.data()};
  const Lease held[] = {lanes_.TryAcquire(never_, greedy), lanes_.TryAcquire(never_, greedy)};
  EXPECT_TRUE(held[0] != nullptr && held[1] != nullptr);
  EXPECT_EQ(lanes_.TryAcquire(never_, greedy), nullptr);
  EXPECT_NE(lanes_.TryAcquire(never_, {.large = true, .connection = &connections[1]}), nullptr);
}

TEST_F(QueueTest, TheRequestsOfOneModelShareAFewLanes) {
  AddLanes(5);
  const std::array<char, 2> models = {};
  const Demand busy = {.shared = models.data(), .shared_slots = 2};
  Lease held[] = {lanes_.TryAcquire(never_, busy), lanes_.TryAcquire(never_, busy)};
  EXPECT_TRUE(held[0] != nullptr && held[1] != nullptr);
  auto third = QueuedWith(busy);
  EXPECT_NE(lanes_.TryAcquire(never_, {.shared = &models[1], .shared_slots = 2}), nullptr);
  EXPECT_EQ(lanes_.queued(), 1);
  held[0].reset();
  ASSERT_OK(third.get());
}

TEST_F(QueueTest, ARequestIsLargeByItsWorkAndNotOnlyByItsBytes) {
  const auto is_large = [&](const std::string& op, const std::vector<Shape>& shapes) {
    const auto held = Parse<v1::Op>(op);
    engine::Scope scope;
    for (char name = 'a'; const Shape& shape : shapes) {
      scope[std::string(1, name++)].source = std::make_shared<const engine::DeviceTensor>(
          engine::DeviceTensor{*TensorSpec::Make(DType::kF32, shape)});
    }
    const engine::Step step = {.op = *engine::OpRef::HeldBy(held),
                               .all = engine::Destination{.fetch = true}};
    engine::Program program;
    const absl::Status planned = PlanOnStore(store_, scope, {}, {&step, 1}, program);
    EXPECT_TRUE(planned.ok()) << planned;
    return DemandOf(program, kernels::Backend::kCpu).large;
  };
  const std::string detect = "detect {head: HEAD_YOLOV8 predictions {name: 'a'} ";
  const std::string nms = "nms {boxes {name: 'a'} scores {name: 'b'} ";
  const std::string pair = " {a {name: 'a'} b {name: 'b'}}";
  const Shape head = {1, 84, 8400};
  EXPECT_FALSE(is_large(detect + "}", {head}));
  EXPECT_FALSE(is_large(detect + "multi_label: true max_candidates {value: 30000}}", {head}));
  EXPECT_TRUE(is_large(detect + "multi_label: true max_candidates {}}", {head}));
  EXPECT_TRUE(is_large(detect + "suppression: SUPPRESSION_SOFT_GAUSSIAN}", {head}));
  EXPECT_TRUE(is_large(detect + "suppression: SUPPRESSION_FAST}", {head}));
  EXPECT_FALSE(is_large(nms + "}", {{3000, 4}, {3000}}));
  EXPECT_TRUE(is_large(nms + "suppression: SUPPRESSION_SOFT_LINEAR}", {{3000, 4}, {3000}}));
  EXPECT_FALSE(is_large("all_close" + pair, {{1 << 16}, {1 << 16}}));
  EXPECT_TRUE(is_large("all_close" + pair, {{1 << 16, 1}, {1 << 16}}));
  EXPECT_FALSE(is_large("add" + pair, {{700, 700}, {700, 700}}));
  EXPECT_TRUE(is_large("matmul" + pair, {{700, 700}, {700, 700}}));
  EXPECT_TRUE(is_large("linear_transform {images {name: 'a'} matrix {name: 'b'}}",
                       {{500, 500}, {500, 500}}));
}

TEST_F(QueueTest, OnlyTheRequestsThatRanWhenTheGpuWasLostAreNotToBeRepeated) {
  AddLanes(1);
  for (const int together : {1, 2}) {
    Lease held = *lanes_.Acquire(never_);
    std::vector<std::future<absl::StatusOr<Outcome>>> running;
    running.reserve(together);
    for (int i = 0; i < together; ++i) running.push_back(QueuedDetect(1));
    auto waiting = QueuedDetect(1, {}, "iou_threshold: 0.1");
    last_lane_->before_wait = [&] {
      kernels::device_loss = "a planted fault";
      last_lane_->FailAt(1);
    };
    held.reset();
    for (auto& future : running)
      EXPECT_TRUE(Fails(future.get(), StatusCode::kAborted, "may be the cause"));
    EXPECT_TRUE(Fails(waiting.get(), StatusCode::kUnavailable, "a planted fault"));
    kernels::device_loss = nullptr;
  }
}

// A slow model that fails on any batch, and calls `during_run` for a single item.
class UnbatchableModel final : public engine::Network, public engine::NetworkNames {
 public:
  std::function<void()> during_run;

  const Facts& facts() const override { return facts_; }
  int64_t memory_bytes() const override { return 0; }
  absl::Status Run(kernels::Context& /*context*/, std::span<const TensorView* const> inputs,
                   std::span<const TensorView* const> outputs) const override {
    if (inputs[0]->spec.dim(0) > 1) return Invalid("a planted fault");
    during_run();
    *outputs[0]->as<float>() = *inputs[0]->as<float>();
    return absl::OkStatus();
  }
  absl::StatusOr<std::shared_ptr<const Network>> Find(const std::string& /*name*/) const override {
    return std::shared_ptr<const Network>(this, [](const Network* /*unowned*/) {});
  }

 private:
  Facts facts_ = {.inputs = {{"x", DType::kF32, {-1}}},
                  .outputs = {{"y", DType::kF32, {-1}}},
                  .nanoseconds_per_item = 1e9};
};

TEST_F(QueueTest, TheMembersOfAFailedBatchStillLeaveTwoLanesToSmallRequests) {
  AddLanes(3);
  UnbatchableModel model;
  std::atomic<int> runs = 0;
  model.during_run = [&] {
    const Lease small[] = {lanes_.TryAcquire(never_), lanes_.TryAcquire(never_)};
    EXPECT_TRUE(small[0] != nullptr && small[1] != nullptr && lanes_.queue().has_large_holder());
    ++runs;
  };
  const auto run = [&]() -> absl::Status {
    v1::RunModelOp op;
    *op.add_inputs()->mutable_tensor() = ToProto(F32({1}, {7}));
    const engine::Step step = {.op = &op, .all = engine::Destination{.fetch = true}};
    engine::Program program;
    TD_RETURN_IF_ERROR(PlanOnStore(store_, {}, {.networks = &model}, {&step, 1}, program));
    return batcher_.Run(program, never_).status();
  };
  Lease held = *lanes_.Acquire(never_, {.large = true});
  std::array waiting = {Queued(run), Queued(run), Queued(run)};
  held.reset();
  for (auto& future : waiting) ASSERT_OK(future.get());
  EXPECT_EQ(runs, 3);
}

TEST_F(QueueTest, BatchesOnlyThoseThatMatchAndOnlyUpToTheLimit) {
  AddLanes(1);
  Lease held = *lanes_.Acquire(never_);
  auto first = QueuedDetect(1);
  auto other = QueuedDetect(2, {}, "iou_threshold: 0.1");
  std::array rest = {QueuedDetect(3), QueuedDetect(4), QueuedDetect(5)};
  held.reset();
  EXPECT_EQ(ExpectBox(first.get(), 1), 3);
  EXPECT_EQ(ExpectBox(other.get(), 2), 1);
  EXPECT_EQ(ExpectBox(rest[0].get(), 3), 3);
  EXPECT_EQ(ExpectBox(rest[1].get(), 4), 3);
  EXPECT_EQ(ExpectBox(rest[2].get(), 5), 1);
}

TEST_F(QueueTest, ABatchedRequestHasNoRowsForTheDetectionsOfOthers) {
  AddLanes(1);
  const float invalid = std::numeric_limits<float>::quiet_NaN();
  const Outcome alone = Detect(invalid).value();
  Lease held = *lanes_.Acquire(never_);
  std::array waiting = {QueuedDetect(1), QueuedDetect(invalid)};
  held.reset();
  EXPECT_EQ(ExpectBox(waiting[0].get(), 1), 2);
  Outcome batched = waiting[1].get().value();
  for (const auto& [name, tensor] : alone.fetched) {
    EXPECT_EQ(batched.Find(name)->spec.ToString(), tensor.spec.ToString()) << name;
    EXPECT_EQ(batched.Find(name)->bytes, tensor.bytes) << name;
  }
}

TEST_F(QueueTest, ARequestThatGivesUpWaitingTakesNoOtherWithIt) {
  AddLanes(1);
  Lease held = *lanes_.Acquire(never_);
  std::atomic<bool> late = false;
  auto first = QueuedDetect(
      1, [&] { return late ? absl::DeadlineExceededError("late") : absl::OkStatus(); });
  std::array rest = {QueuedDetect(2), QueuedDetect(3)};
  late = true;
  EXPECT_TRUE(Fails(first.get(), StatusCode::kDeadlineExceeded, "late"));
  EXPECT_EQ(lanes_.queued(), 2);
  held.reset();
  EXPECT_EQ(ExpectBox(rest[0].get(), 2), 2);
  EXPECT_EQ(ExpectBox(rest[1].get(), 3), 2);
}

TEST_F(QueueTest, AfterABatchFailsAtAnyPointEachRequestRunsAlone) {
  AddLanes(1);
  for (int call = 1;; ++call) {
    Lease held = *lanes_.Acquire(never_);
    std::array waiting = {QueuedDetect(1), QueuedDetect(2)};
    last_lane_->FailAt(call);
    held.reset();
    const int together = ExpectBox(waiting[0].get(), 1);
    EXPECT_EQ(ExpectBox(waiting[1].get(), 2), together);
    EXPECT_EQ(together, last_lane_->failed() ? 1 : 2);
    EXPECT_EQ(device_.budget().used(), 0);
    if (last_lane_->failed()) continue;
    EXPECT_GT(call, 5);
    break;
  }
}

TEST_F(QueueTest, CallersThatComeAndGoEachGetTheirOwnAnswer) {
  AddLanes(2);
  std::array<std::jthread, 12> callers;
  for (int caller = 0; caller < 12; ++caller) {
    callers[caller] = std::jthread([this, caller] {
      const Interrupt gone = [] { return absl::CancelledError("gone"); };
      for (int i = 1; i <= 150; ++i) {
        const auto centre = static_cast<float>(1000 * caller + i);
        const bool cancelled = (caller + i) % 5 == 0;
        auto outcome = Detect(centre, cancelled ? gone : never_);
        if (!cancelled || !absl::IsCancelled(outcome.status())) ExpectBox(outcome, centre);
      }
    });
  }
  for (std::jthread& caller : callers) caller.join();
  EXPECT_EQ(lanes_.queued(), 0);
  EXPECT_EQ(device_.budget().used(), 0);
}

}  // namespace
}  // namespace tensord::test
