// Streams, batches, shared memory and the anchor filter, against a real server in this process.
#include <numeric>
#include <thread>

#include <absl/strings/str_join.h>
#include <grpcpp/create_channel.h>

#include "tensord/client/anchor_filter.h"
#include "tensord/client/channel.h"
#include "tensord/client/program.h"
#include "tensord/client/shared_region.h"
#include "tensord/client/stream.h"
#include "tensord/server/server.h"
#include "tensord/tests/support/lanes.h"
#include "tensord/tests/support/random_heads.h"
#include "tensord/v1/service.grpc.pb.h"

namespace tensord::test {
namespace {

using absl::StatusCode;

class TransportTest : public testing::Test {
 protected:
  static v1::DetectRequest Random(v1::Head head, const HeadSize& size, uint32_t seed,
                                  const std::string& options = "") {
    auto request = Parse<v1::DetectRequest>(absl::StrCat(
        "op {head: ", v1::Head_Name(head), " num_classes: ", size.classes, " ", options, "}"));
    for (const auto& [name, tensor] : MakeRandomHead(head, size, seed).operands) {
      const auto* field = v1::DetectOp::descriptor()->FindFieldByName(name);
      v1::DetectOp::GetReflection()
          ->MutableMessage(request.mutable_op(), field)
          ->CopyFrom(Inline(tensor));
    }
    return request;
  }

  // Of over 64 KiB, so that its data stays in the message.
  static v1::DetectRequest Frame(uint32_t seed) {
    return Random(v1::HEAD_YOLOV8, {1, 2500, 4}, seed, "score_threshold {value: 0.9}");
  }

  static v1::StreamRequest OnStream(const v1::DetectRequest& request, uint64_t id = 0) {
    v1::StreamRequest sent;
    *sent.mutable_job()->mutable_detect() = request;
    sent.set_id(id);
    return sent;
  }

  // Bit for bit what the request gives when it is sent alone. Returns the number of detections.
  int ExpectAsAlone(const v1::DetectResponse& response, const v1::DetectRequest& request) const {
    const v1::DetectResponse alone = client_.Detect(request).value();
    EXPECT_EQ(response.images_size(), alone.images_size());
    int detections = 0;
    for (int i = 0; i < std::min(response.images_size(), alone.images_size()); ++i) {
      EXPECT_TRUE(response.images(i).SerializeAsString() == alone.images(i).SerializeAsString())
          << "image " << i << " has the anchors "
          << absl::StrJoin(response.images(i).anchors(), ",") << ", and alone "
          << absl::StrJoin(alone.images(i).anchors(), ",");
      detections += alone.images(i).scores_size();
    }
    return detections;
  }

  void AwaitQueued(int count) const {
    while (client_.ServerInfo()->queued_requests() != count) std::this_thread::yield();
  }

  std::unique_ptr<engine::Device> device_ = engine::OpenDevice("auto", {256 << 20}).value();
  std::unique_ptr<server::Server> server_ =
      server::Server::Start(
          *device_,
          {.listen = "127.0.0.1:0", .allow_shared_memory = true, .max_queue = 6, .max_batch = 8})
          .value();
  Client client_{server_->address()};
};

TEST_F(TransportTest, AStreamAnswersInOrderAndOutlastsABadJob) {
  Stream stream(client_);
  std::jthread sender([&] {
    for (int i = 0; i < 20; ++i) {
      ASSERT_OK(stream.Send(OnStream(i == 7 ? v1::DetectRequest() : Frame(i), i)));
    }
    stream.Close();
  });
  for (uint32_t i = 0; i < 20; ++i) {
    const v1::StreamResponse response = stream.Receive().value();
    EXPECT_EQ(response.id(), i);
    if (i == 7) {
      EXPECT_TRUE(
          Fails(tensord::StatusOf(response.result()), StatusCode::kInvalidArgument, "head"));
    } else {
      EXPECT_GT(ExpectAsAlone(response.result().detect(), Frame(i)), 0);
    }
  }
  sender.join();
  EXPECT_TRUE(Fails(stream.Receive(), StatusCode::kOutOfRange, "no more"));
  EXPECT_TRUE(Fails(stream.Send(v1::StreamRequest()), StatusCode::kFailedPrecondition, "closed"));
}

TEST_F(TransportTest, LongResultsTravelAsRawRowsOnlyToClientsThatAskAndAreTheSame) {
  const auto through_stub = [&](const v1::Job& job, bool asks) {
    const auto stub = v1::TensorService::NewStub(
        asks ? internal::OpenChannel(server_->address(), {}).value()
             : grpc::CreateChannel(server_->address(), grpc::InsecureChannelCredentials()));
    grpc::ClientContext context;
    v1::JobResult result;
    const grpc::Status status = job.has_nms()
                                    ? stub->Nms(&context, job.nms(), result.mutable_nms())
                                    : stub->Detect(&context, job.detect(), result.mutable_detect());
    EXPECT_TRUE(status.ok()) << status.error_message();
    return result;
  };
  const auto images_of = [](const auto& response) {
    std::string bytes;
    for (const auto& image : response.images()) bytes += image.SerializeAsString();
    return bytes;
  };
  const auto rows_of = [&](const v1::JobResult& result) {
    return images_of(result.detect()) + images_of(result.nms());
  };

  std::vector<v1::Job> jobs;
  const std::string many = "score_threshold {value: 0.1} iou_threshold: 0.9 ";
  for (const v1::Head head : {v1::HEAD_YOLOV8, v1::HEAD_YOLO_POSE, v1::HEAD_YOLO_OBB}) {
    *jobs.emplace_back().mutable_detect() = Random(head, {2, 900, 3}, 1, many);
  }
  // Without a cap, the images have different numbers of rows.
  *jobs.emplace_back().mutable_detect() =
      Random(v1::HEAD_YOLOV8, {9, 900, 3}, 1, "score_threshold {value: 0.5} max_detections {}");
  v1::Job tiled = jobs[0];
  *tiled.mutable_detect()->mutable_op()->mutable_tile_offsets() =
      Inline(F32({2, 2}, {0, 0, 900, 0}));
  jobs.push_back(std::move(tiled));
  std::vector<float> corners(size_t{4} * 300);
  std::iota(corners.begin(), corners.end(), 0.0F);
  for (const char* options :
       {"", "suppression: SUPPRESSION_SOFT_LINEAR", "suppression: SUPPRESSION_MERGE"}) {
    auto& op = *jobs.emplace_back().mutable_nms()->mutable_op() = Parse<v1::NmsOp>(options);
    *op.mutable_boxes() = Inline(F32({300, 4}, corners));
    *op.mutable_scores() = Inline(F32({300}, {corners.begin() + 1, corners.begin() + 301}));
  }

  for (const v1::Job& job : jobs) {
    const v1::JobResult plain = through_stub(job, false);
    const v1::JobResult raw = through_stub(job, true);
    const std::string expected = rows_of(plain);
    if (job.has_nms()) {
      EXPECT_EQ(plain.nms().images(0).indices_size(), 300);
      EXPECT_EQ(raw.nms().raw().indices().size(), 1200);
      EXPECT_TRUE(images_of(client_.Nms(job.nms()).value()) == expected);
      EXPECT_TRUE(images_of(client_.NmsAsync(job.nms()).get().value()) == expected);
    } else {
      EXPECT_FALSE(plain.detect().has_raw());
      EXPECT_TRUE(raw.detect().has_raw() && raw.detect().images(0).boxes().empty());
      EXPECT_TRUE(images_of(client_.Detect(job.detect()).value()) == expected);
      EXPECT_TRUE(images_of(client_.DetectAsync(job.detect()).get().value()) == expected);
    }
    v1::BatchRequest batch;
    *batch.add_jobs() = job;
    EXPECT_TRUE(rows_of(client_.Batch(batch).value().results(0)) == expected);
    Stream stream(client_);
    v1::StreamRequest frame;
    *frame.mutable_job() = job;
    ASSERT_OK(stream.Send(frame));
    EXPECT_TRUE(rows_of(stream.Receive().value().result()) == expected);
  }
}

TEST_F(TransportTest, ACallerThatSpinsGetsTheSameAnswersAndKeepsItsDeadline) {
  for (const std::chrono::microseconds spin :
       {std::chrono::microseconds(30), std::chrono::microseconds(60'000'000)}) {
    const Client spinning = Client::Create(server_->address(), {.spin = spin}).value();
    EXPECT_GT(ExpectAsAlone(spinning.Detect(Frame(1)).value(), Frame(1)), 0);
    Stream stream(spinning);
    const std::jthread sender([&] {
      for (int i = 0; i < 5; ++i) ASSERT_OK(stream.Send(OnStream(Frame(i))));
    });
    for (int i = 0; i < 5; ++i) {
      EXPECT_GT(ExpectAsAlone(stream.Receive().value().result().detect(), Frame(i)), 0);
    }
    const auto held = HoldEveryLane(*device_);
    EXPECT_TRUE(absl::IsDeadlineExceeded(
        spinning.Detect(Frame(1), {.timeout = std::chrono::milliseconds(20)}).status()));
  }
}

TEST_F(TransportTest, AJobOnAStreamHasItsOwnTimeoutAndEndsWithTheStream) {
  const auto held = HoldEveryLane(*device_);
  {
    Stream stream(client_);
    v1::StreamRequest hurried = OnStream(Frame(1));
    hurried.set_timeout_ns(1000);
    ASSERT_OK(stream.Send(hurried));
    EXPECT_TRUE(Fails(tensord::StatusOf(stream.Receive()->result()), StatusCode::kDeadlineExceeded,
                      "deadline"));
    ASSERT_OK(stream.Send(OnStream(Frame(1))));
    AwaitQueued(1);
  }
  AwaitQueued(0);
}

TEST_F(TransportTest, StreamsAreLimitedAndAMissingServerIsNamed) {
  std::vector<Stream> open;
  for (int i = 0; i < 1024; ++i) {
    ASSERT_OK(open.emplace_back(client_).Send(v1::StreamRequest()));
    ASSERT_OK(open.back().Receive());
  }
  EXPECT_TRUE(Fails(Stream(client_).Receive(), StatusCode::kResourceExhausted, "1024 streams"));
  open.clear();
  server_.reset();
  Stream late(client_);
  EXPECT_TRUE(Fails(late.Receive(), StatusCode::kUnavailable, "no server is answering"));
  EXPECT_TRUE(Fails(late.Send(v1::StreamRequest()), StatusCode::kAborted, "ended"));
}

TEST_F(TransportTest, EachJobOfABatchHasItsOwnStatus) {
  auto batch = Parse<v1::BatchRequest>(R"(
      jobs {}
      jobs {nms {op {boxes {name: 'absent'}}}}
      jobs {run {program {steps {op {divide {a {tensor {dtype: D_TYPE_U8 data: 'a'}} b {integer: 0}}}
                                 outputs {name: 'quotient' store: true}}}}}
      jobs {sort {op {input {tensor {dtype: D_TYPE_U8 shape: 3 data: 'cab'}}}}})");
  // Its message has to be cut, and not within a character.
  std::string long_name = "x";
  for (int i = 0; i < 200; ++i) long_name += "é";
  batch.add_jobs()->mutable_run()->set_program_name(long_name);
  for (int i = 0; i < 11; ++i) *batch.add_jobs()->mutable_detect() = Frame(i);

  const v1::BatchResponse response = client_.Batch(batch).value();
  const auto status = [&](int job) { return tensord::StatusOf(response.results(job)); };
  EXPECT_TRUE(Fails(status(0), StatusCode::kInvalidArgument, "job: expected a kind"));
  EXPECT_TRUE(Fails(status(1), StatusCode::kNotFound, "'absent'"));
  EXPECT_TRUE(Fails(status(2), StatusCode::kInvalidArgument, "zero"));
  EXPECT_FALSE(response.results(2).has_run());
  EXPECT_EQ(response.results(3).sort().values().data(), "abc");
  EXPECT_TRUE(Fails(status(4), StatusCode::kNotFound, "é...'"));
  for (int i = 0; i < 11; ++i) {
    const v1::DetectResponse& detected = response.results(5 + i).detect();
    EXPECT_GT(ExpectAsAlone(detected, Frame(i)), 0);
    EXPECT_EQ(detected.timings().batched_requests(), i < 8 ? 8 : 3);
  }
  EXPECT_EQ(device_->budget().used(), 0);

  while (batch.jobs_size() <= 1024) batch.add_jobs();
  EXPECT_TRUE(Fails(client_.Batch(batch), StatusCode::kInvalidArgument, "at most 1024, got 1025"));
}

TEST_F(TransportTest, MergingChangesNoResultOfAnyHeadFromAnySource) {
  const SharedRegion region = SharedRegion::Create(client_, 1 << 20).value();
  for (int kind = 1; kind <= v1::HEAD_DETR; ++kind) {
    const auto head = static_cast<v1::Head>(kind);
    SCOPED_TRACE(v1::Head_Name(head));
    const char* sizes[] = {"image_size {width: 99 height: 50}",
                           "image_size {width: 640 height: 480} image_size {width: 70 height: 900}",
                           "image_size {width: 800 height: 600}"};
    std::vector<v1::DetectRequest> requests;
    for (int i = 0; i < 3; ++i) {
      requests.push_back(Random(head, {i + 1, 300, 3, DType::kF32, true}, i, sizes[i]));
      v1::DetectOp& op = *requests.back().mutable_op();
      op.set_check(false);  // A warning about random data would part the batch.
      if (op.has_anchors()) {
        ASSERT_OK(client_.Put("anchors", *FromProto(op.anchors().tensor())));
        *op.mutable_anchors() = Stored("anchors");
      }
      const HostTensor predictions = *FromProto(op.predictions().tensor());
      if (i == 1) {
        ASSERT_OK(client_.Put("head", predictions));
        *op.mutable_predictions() = Stored("head");
      } else if (i == 2) {
        std::ranges::copy(predictions.bytes, region.host_memory().begin());
        *op.mutable_predictions() = region.Operand(predictions.spec);
      }
    }
    auto held = HoldEveryLane(*device_);
    std::array futures = {client_.DetectAsync(requests[0]), client_.DetectAsync(requests[1]),
                          client_.DetectAsync(requests[2])};
    AwaitQueued(3);
    v1::DetectRequest bad = requests[0];
    bad.mutable_op()->mutable_image_size(0)->set_width(0);
    EXPECT_TRUE(Fails(client_.Detect(bad), StatusCode::kInvalidArgument, "image_size"));
    held.pop_back();
    for (int i = 0; i < 3; ++i) {
      const v1::DetectResponse response = futures[i].get().value();
      EXPECT_EQ(response.timings().batched_requests(), 3);
      EXPECT_GT(ExpectAsAlone(response, requests[i]), 0);
    }
  }
}

TEST_F(TransportTest, AFullQueueRefusesAtOnceAndRecovers) {
  auto held = HoldEveryLane(*device_);
  EXPECT_TRUE(Fails(client_.Detect(Frame(0), {.timeout = std::chrono::milliseconds(30)}),
                    StatusCode::kDeadlineExceeded, ""));
  AwaitQueued(0);
  std::array<Client::Future<v1::DetectResponse>, 6> waiting;
  for (int i = 0; i < 6; ++i) waiting[i] = client_.DetectAsync(Frame(i));
  AwaitQueued(6);
  EXPECT_TRUE(Fails(client_.Detect(Frame(0)), StatusCode::kResourceExhausted, "queue is full"));
  EXPECT_TRUE(
      Fails(client_.Put("a", F32({}, {1})), StatusCode::kResourceExhausted, "queue is full"));
  held.clear();
  for (int i = 0; i < 6; ++i) ExpectAsAlone(waiting[i].get().value(), Frame(i));
}

TEST_F(TransportTest, ASharedRegionTakesAHeadAndGivesItsBoxes) {
  {
    const SharedRegion region = SharedRegion::Create(client_, 1 << 20).value();
    EXPECT_EQ(client_.ListRegions()->at(0).name(), region.name());
    const v1::DetectRequest frame = Frame(3);
    const HostTensor head = *FromProto(frame.op().predictions().tensor());
    std::ranges::copy(head.bytes, region.host_memory().begin() + 8192);
    v1::RunRequest request;
    v1::DetectOp& op = *AddStep(*request.mutable_program(), {ToFetch("boxes")}).mutable_detect();
    op = frame.op();
    *op.mutable_predictions() = region.Operand(head.spec, 8192);
    (*request.mutable_windows())["boxes"] = region.Window(0, 4800);

    const v1::RunResponse response = client_.Run(request).value();
    const auto boxes = client_.Detect(frame)->images(0).boxes();
    EXPECT_EQ(response.fetched_size(), 0);
    EXPECT_EQ(response.written(0).shape(1), boxes.size() / 4);
    EXPECT_TRUE(std::equal(boxes.begin(), boxes.end(),
                           reinterpret_cast<const float*>(region.host_memory().data())));

    (*request.mutable_windows())["scores"] = region.Window(0, 4800);
    EXPECT_TRUE(Fails(client_.Run(request), StatusCode::kInvalidArgument,
                      "the window 'scores': expected the name of a fetched output"));
  }
  EXPECT_TRUE(client_.ListRegions()->empty());
  EXPECT_TRUE(Fails(SharedRegion::Create(client_, 0), StatusCode::kInvalidArgument, "1 or more"));
}

TEST_F(TransportTest, FilteringAnchorsChangesNoResult) {
  const CallOptions filtering = {.filter_anchors = true};
  const char* options[] = {
      "score_threshold {value: 0.97}",
      "score_threshold {value: 0.96875} score_inclusive: true multi_label: true",
      "class_thresholds: [0.99, 0.96, 0.98] only_classes: [1, 2] multi_label: false",
      "score_threshold {value: 0.95} max_candidates {value: 9} max_detections {value: 4}",
      "score_threshold {value: 0.96} suppression: SUPPRESSION_SOFT_GAUSSIAN",
      "score_threshold {value: 1e30}",
      R"(score_threshold {value: 0.97} image_size {width: 64 height: 64}
         tile_offsets {tensor {dtype: D_TYPE_U8 shape: [3, 2] data: '\0\0 \0\0 '}})"};
  uint32_t seed = 0;
  for (const v1::Head head : {v1::HEAD_YOLOV8, v1::HEAD_YOLOV5, v1::HEAD_SSD, v1::HEAD_YOLO_POSE,
                              v1::HEAD_YOLO_SEG, v1::HEAD_YOLO_OBB}) {
    int detections = 0;
    for (const DType dtype : {DType::kF32, DType::kF16, DType::kBF16}) {
      for (const char* option : options) {
        SCOPED_TRACE(absl::StrCat(v1::Head_Name(head), " ", DTypeName(dtype), " ", option));
        ++seed;
        const auto request = Random(head, {3, 400, 3, dtype, seed % 2 == 0}, seed, option);
        if (request.op().has_protos() && request.op().has_tile_offsets()) continue;
        v1::DetectRequest fewer;
        EXPECT_TRUE(internal::AnchorFilter().Apply(request, fewer));
        EXPECT_LT(fewer.ByteSizeLong(), request.ByteSizeLong());
        detections += ExpectAsAlone(client_.Detect(request, filtering).value(), request);
      }
    }
    EXPECT_GT(detections, 20);
  }
}

TEST_F(TransportTest, FilteringKeepsTheDefaultThresholdsAndWorksInEveryKindOfCall) {
  const CallOptions filtering = {.filter_anchors = true};
  const float above = std::nextafter(0.25F, 1.0F);
  auto yolo = Parse<v1::DetectRequest>("op {head: HEAD_YOLOV8}");
  std::vector<float> values(20, 1);
  std::ranges::copy(std::array{0.1F, 0.2F, above, 0.0F}, values.begin() + 16);
  *yolo.mutable_op()->mutable_predictions() = Inline(F32({1, 5, 4}, values));
  auto ssd = Parse<v1::DetectRequest>("op {head: HEAD_SSD}");
  *ssd.mutable_op()->mutable_predictions() =
      Inline(F32({1, 2, 6}, {0, 0, 0, 0, 1, 0.4F, 0, 0, 0, 0, 1, 2 * above}));
  *ssd.mutable_op()->mutable_anchors() = Inline(F32({2, 4}, {1, 1, 1, 1, 2, 2, 2, 2}));
  const v1::DetectRequest whole = Random(v1::HEAD_DETR, {1, 50, 3}, 1);

  v1::BatchRequest batch;
  Stream stream(client_, filtering);
  for (const v1::DetectRequest& request : {yolo, whole, ssd}) {
    *batch.add_jobs()->mutable_detect() = request;
    ASSERT_OK(stream.Send(OnStream(request)));
  }
  const v1::BatchResponse batched = client_.Batch(batch, filtering).value();
  for (int i = 0; i < 3; ++i) {
    const v1::DetectRequest& request = batch.jobs(i).detect();
    v1::DetectRequest fewer;
    EXPECT_EQ(internal::AnchorFilter().Apply(request, fewer), i != 1);
    EXPECT_GT(ExpectAsAlone(batched.results(i).detect(), request), 0);
    ExpectAsAlone(stream.Receive()->result().detect(), request);
    ExpectAsAlone(client_.DetectAsync(request, filtering).get().value(), request);
  }
  yolo.mutable_op()->set_num_classes(2);
  EXPECT_TRUE(Fails(client_.Detect(yolo, filtering), StatusCode::kInvalidArgument, "[1, 5, 4]"));
}

}  // namespace
}  // namespace tensord::test
