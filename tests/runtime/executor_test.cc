#include <thread>

#include <tbb/global_control.h>

#include "tensord/server/state/stored_programs.h"
#include "tensord/server/state/transfer.h"
#include "tensord/tests/runtime/late_lane.h"
#include "tensord/tests/support/tensors.h"

namespace tensord::test {
namespace {

using absl::StatusCode;
using engine::Device;
using engine::Step;
using server::Store;

absl::Status Put(Device& device, Store& store, const std::string& name, const HostTensor& tensor) {
  TD_ASSIGN_OR_RETURN(auto upload, server::Upload::Start(device, tensor.spec, {}));
  TD_RETURN_IF_ERROR(upload.Append(tensor.bytes));
  TD_ASSIGN_OR_RETURN(engine::TensorRef stored, std::move(upload).Finish());
  EXPECT_TRUE(store.Publish({{name, std::move(stored)}}).ok());
  return absl::OkStatus();
}

class ExecutorTest : public testing::Test {
 protected:
  ExecutorTest() {
    auto lane = std::make_unique<LateLane>(device_.budget());
    lane_ = lane.get();
    device_.lanes().Add(std::move(lane));
    // The stored tensors belong to another lane, whose frees do not wait for this one's work.
    uploader_.lanes().Add(std::make_unique<LateLane>(uploader_.budget()));
    EXPECT_TRUE(
        Put(uploader_, store_, "xywh", F32({3, 4}, {0, 0, 4, 4, 0, 0, 4, 3, 9, 9, 1, 1})).ok());
    *nms_.mutable_scores()->mutable_tensor() = ToProto(F32({3}, {0.5F, 0.75F, 0.25F}));
  }

  // Converts the stored boxes, then suppresses them; stores one output and fetches another.
  absl::StatusOr<engine::Outcome> RunBoth(const engine::Interrupt& interrupt = {}) {
    const Step steps[] = {
        {&convert_, {{.name = "corners"}}},
        {&nms_, {{.name = "keep", .fetch = true}, {.name = "count", .store = true}}}};
    return Execute(device_, store_, steps, interrupt);
  }

  void ExpectUntouched() {
    EXPECT_EQ(store_.size(), 1);
    EXPECT_EQ(device_.budget().used(), 0);
  }

  Device device_{"late", 1 << 20};
  Device uploader_{"uploader", 1 << 20};
  LateLane* lane_;
  Store store_;
  v1::ConvertBoxesOp convert_ =
      Parse<v1::ConvertBoxesOp>("boxes {name: 'xywh'} from_format: BOX_FORMAT_XYWH");
  v1::NmsOp nms_ = Parse<v1::NmsOp>("boxes {name: 'corners'}");
};

TEST_F(ExecutorTest, ChainsStepsAndCutsFetchedPadding) {
  auto outcome = RunBoth();
  ASSERT_OK(outcome);
  EXPECT_EQ(outcome->Find("keep")->spec.ToString(), "i32 [1, 2]");
  EXPECT_EQ(Values<int32_t>(*outcome->Find("keep")), (std::vector{1, 2}));
  EXPECT_TRUE(Fails(store_.Find("corners"), StatusCode::kNotFound, "'corners'"));
  ASSERT_OK(store_.Remove("count"));
  ExpectUntouched();
}

TEST_F(ExecutorTest, FetchesStagedRowsWithAndWithoutPadding) {
  // LateLane holds its lock while a kernel runs, so the kernel must stay on one thread.
  const tbb::global_control one_thread(tbb::global_control::max_allowed_parallelism, 1);
  alignas(engine::Lane::kAlignment) std::array<char, 4096> results = {};
  lane_->StageResultsIn(results);
  // The first image keeps two of its three boxes, and the second keeps one.
  *nms_.mutable_boxes()->mutable_tensor() = ToProto(
      F32({2, 3, 4}, {0, 0, 4, 4, 0, 0, 4, 3, 9, 9, 19, 19, 0, 0, 4, 4, 0, 0, 4, 4, 0, 0, 4, 4}));
  *nms_.mutable_scores()->mutable_tensor() = ToProto(F32({2, 3}, {2, 3, 1, 1, 2, 3}));
  for (const int rows : {2, 3}) {
    results.fill(0);
    nms_.mutable_max_detections()->set_value(rows);
    const Step step = {&nms_, {{.name = "keep", .fetch = true}}};
    auto outcome = Execute(device_, store_, {&step, 1});
    ASSERT_OK(outcome);
    EXPECT_EQ(Values<int32_t>(*outcome->Find("keep")), (std::vector{1, 2, 2, -1})) << rows;
    EXPECT_TRUE(std::ranges::any_of(results, std::identity())) << "nothing was staged";
  }
  lane_->StageResultsIn({});
}

TEST_F(ExecutorTest, AFailureAtAnyPointPublishesNothingAndLeaksNothing) {
  int call = 1;
  for (;; ++call) {
    lane_->FailAt(call);
    const auto outcome = RunBoth();
    if (!lane_->failed()) break;
    EXPECT_TRUE(Fails(outcome, StatusCode::kInternal, "injected")) << call;
    ExpectUntouched();
  }
  EXPECT_GT(call, 12);
  EXPECT_EQ(store_.size(), 2);
}

TEST_F(ExecutorTest, AnInterruptAtAnyPointPublishesNothing) {
  int allowed = 0;
  for (;; ++allowed) {
    int checks = 0;
    const auto outcome = RunBoth(
        [&] { return checks++ < allowed ? absl::OkStatus() : absl::CancelledError("gone"); });
    if (outcome.ok()) break;
    EXPECT_TRUE(Fails(outcome, StatusCode::kCancelled, "gone"));
    ExpectUntouched();
  }
  EXPECT_GE(allowed, 3);
}

TEST_F(ExecutorTest, AnInputDeletedInMidRequestIsStillRead) {
  lane_->before_wait = [&] { ASSERT_OK(store_.Remove("xywh")); };
  auto outcome = RunBoth();
  ASSERT_OK(outcome);
  EXPECT_EQ(Values<int32_t>(*outcome->Find("keep")), (std::vector{1, 2}));
  EXPECT_EQ(uploader_.budget().used(), 0);
}

TEST_F(ExecutorTest, AnOutputMayTakeItsInputsName) {
  const Step step = {&convert_, {{.name = "xywh", .store = true, .fetch = true}}};
  const Step twice[] = {step, step};
  const auto outcome = Execute(device_, store_, twice);
  ASSERT_OK(outcome);
  HostTensor stored = Zeros(DType::kF32, {3, 4});
  ASSERT_OK(server::ReadStored(device_, *store_.Find("xywh").value(), 0, stored.bytes, {}));
  EXPECT_EQ(Values<float>(stored), (std::vector<float>{0, 0, 4, 4, 0, 0, 4, 3, 9, 9, 19, 19}));
  EXPECT_EQ(outcome->fetched.back().tensor.bytes, stored.bytes);
}

TEST_F(ExecutorTest, AnArgumentErrorNamesItsStepBeforeAnyWork) {
  lane_->FailAt(1);
  nms_.set_iou_threshold(2);
  EXPECT_TRUE(Fails(RunBoth(), StatusCode::kInvalidArgument, "step 2 (nms): iou_threshold"));
  convert_.mutable_boxes()->set_name("absent");
  EXPECT_TRUE(Fails(RunBoth(), StatusCode::kNotFound, "step 1 (convert_boxes): boxes: no tensor"));
  EXPECT_FALSE(lane_->failed());
}

TEST_F(ExecutorTest, BadOutputNamesAreRefused) {
  const auto run = [&](std::vector<engine::Destination> outputs) {
    const Step step = {&convert_, std::move(outputs)};
    return Execute(device_, store_, {&step, 1});
  };
  EXPECT_TRUE(
      Fails(run({{"a"}, {"b"}}), StatusCode::kInvalidArgument, "at most 1 output names, got 2"));
  EXPECT_TRUE(Fails(run({{"a\nb", true}}), StatusCode::kInvalidArgument, "'a\\nb'"));
  EXPECT_TRUE(
      Fails(run({{std::string(256, 'a'), true}}), StatusCode::kInvalidArgument, "1 to 255 bytes"));
  EXPECT_TRUE(Fails(Execute(device_, store_, {}), StatusCode::kInvalidArgument, "steps"));
}

TEST_F(ExecutorTest, RunningOutOfMemoryIsRecoverable) {
  ASSERT_OK(Put(device_, store_, "filler", Zeros(DType::kU8, {(1 << 20) - 1024})));
  EXPECT_TRUE(Fails(RunBoth(), StatusCode::kResourceExhausted, "of the 1.0 MiB limit"));
  ASSERT_OK(store_.Remove("filler"));
  ExpectUntouched();
  ASSERT_OK(RunBoth());
}

TEST_F(ExecutorTest, ARequestWaitingForALaneHonoursItsDeadline) {
  const engine::Interrupt never;
  const auto held = device_.lanes().Acquire(never);
  EXPECT_TRUE(Fails(RunBoth([] { return absl::DeadlineExceededError("late"); }),
                    StatusCode::kDeadlineExceeded, "late"));
}

TEST_F(ExecutorTest, AnUploadOfTheWrongLengthLeavesNothing) {
  const TensorSpec spec = TensorSpec::Make(DType::kU8, {4}).value();
  EXPECT_TRUE(Fails(Put(device_, store_, "t", {spec, "abc"}), StatusCode::kInvalidArgument,
                    "4 bytes of data for u8 [4], got 3"));
  EXPECT_TRUE(
      Fails(Put(device_, store_, "t", {spec, "abcde"}), StatusCode::kInvalidArgument, "got 5"));
  ExpectUntouched();
}

TEST(ConcurrencyTest, ReadersSeeTheOldTensorOrTheNewNeverAMix) {
  const auto device = engine::OpenCpuDevice(1 << 24);
  Store store;
  const auto put = [&](float value) {
    return Put(*device, store, "t", F32({256, 4}, std::vector(1024, value)));
  };
  ASSERT_OK(put(0));
  const auto op = Parse<v1::ConvertBoxesOp>("boxes {name: 't'}");
  const Step step = {&op, {{.name = "copy", .store = true, .fetch = true}}};
  const auto read = [&] {
    for (int i = 0; i < 300; ++i) {
      const auto outcome = Execute(*device, store, {&step, 1});
      ASSERT_OK(outcome);
      const std::vector<float> values = Values<float>(outcome->fetched[0].tensor);
      ASSERT_EQ(values, std::vector(1024, values[0]));
    }
  };
  std::array<std::thread, 12> readers;
  for (std::thread& reader : readers) reader = std::thread(read);
  for (int i = 1; i < 300; ++i) EXPECT_TRUE(put(static_cast<float>(i)).ok());
  for (std::thread& reader : readers) reader.join();
  EXPECT_EQ(device->budget().used(), 2 * 4096);
}

TEST(TensorSpecTest, RefusesShapesThatCannotBe) {
  EXPECT_TRUE(
      Fails(TensorSpec::Make(DType::kF32, {2, -1}), StatusCode::kInvalidArgument, "[2, -1]"));
  EXPECT_TRUE(
      Fails(TensorSpec::Make(DType::kF32, Shape(9, 1)), StatusCode::kInvalidArgument, "rank"));
  EXPECT_TRUE(Fails(TensorSpec::Make(DType::kF32, {0, 1LL << 32, 1LL << 32}),
                    StatusCode::kInvalidArgument, "2^56"));
  EXPECT_EQ(TensorSpec::Make(DType::kF64, {1LL << 20, 1LL << 20})->bytes(), 1LL << 43);
}

}  // namespace
}  // namespace tensord::test
