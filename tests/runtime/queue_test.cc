// The queue for lanes, and the merging of requests that wait in it.
#include <future>
#include <thread>

#include <tbb/global_control.h>

#include "tensord/server/runtime/batcher.h"
#include "tensord/tests/runtime/late_lane.h"
#include "tensord/tests/support/tensors.h"

namespace tensord::test {
namespace {

using absl::StatusCode;
using server::Demand;
using server::Interrupt;
using server::Lease;
using server::Outcome;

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
    const server::Step step = {.op = &op, .all = server::Destination{.fetch = true}};
    server::Program program;
    TD_RETURN_IF_ERROR(PlanProgram(store_, {}, {}, {&step, 1}, program));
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
  server::Device device_{"late", 1 << 20};
  server::LanePool& lanes_ = device_.lanes();
  LateLane* last_lane_ = nullptr;
  server::Store store_;
  server::Batcher batcher_{device_, store_, 3};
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
  lanes_.Limit({.requests = 2, .bytes = 1 << 20});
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
  const Lease small[] = {lanes_.TryAcquire(never_, false), lanes_.TryAcquire(never_, false)};
  EXPECT_TRUE(small[0] != nullptr && small[1] != nullptr);
  EXPECT_EQ(lanes_.queued(), 1);
  large.reset();
  ASSERT_OK(second_large.get());
}

TEST_F(QueueTest, MergesOnlyThoseThatMatchAndOnlyUpToTheLimit) {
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

TEST_F(QueueTest, AMergedRequestHasNoRowsForTheDetectionsOfOthers) {
  AddLanes(1);
  const float invalid = std::numeric_limits<float>::quiet_NaN();
  const Outcome alone = Detect(invalid).value();
  Lease held = *lanes_.Acquire(never_);
  std::array waiting = {QueuedDetect(1), QueuedDetect(invalid)};
  held.reset();
  EXPECT_EQ(ExpectBox(waiting[0].get(), 1), 2);
  Outcome merged = waiting[1].get().value();
  for (const auto& [name, tensor] : alone.fetched) {
    EXPECT_EQ(merged.Find(name)->spec.ToString(), tensor.spec.ToString()) << name;
    EXPECT_EQ(merged.Find(name)->bytes, tensor.bytes) << name;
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

TEST_F(QueueTest, AfterAMergedRunFailsAtAnyPointEachRequestRunsAlone) {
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
