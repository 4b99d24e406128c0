// The client library against a real server in this process, on a GPU if there is one.
#include "tensord/client/client.h"

#include <filesystem>
#include <thread>

#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/grpcpp.h>

#include "tensord/client/detections.h"
#include "tensord/client/program.h"
#include "tensord/server/server.h"
#include "tensord/tests/support/lanes.h"
#include "tensord/tests/support/tensors.h"
#include "tensord/v1/service.grpc.pb.h"

namespace tensord::test {
namespace {

using absl::StatusCode;

class ClientTest : public testing::Test {
 protected:
  // The head has one anchor, whose box is 0, 0, 2 * centre, 2.
  static v1::DetectRequest Request(float centre) {
    auto request = Parse<v1::DetectRequest>("op {head: HEAD_YOLOV8}");
    *request.mutable_op()->mutable_predictions() =
        Inline(F32({1, 6, 1}, {centre, 1, 2 * centre, 2, 0.1F, 0.9F}));
    return request;
  }

  std::shared_ptr<grpc::Channel> Channel() const {
    return grpc::CreateChannel(server_->address(), grpc::InsecureChannelCredentials());
  }

  // Sends one message of raw bytes to a standard service, and returns its first answer.
  std::string RawCall(const std::string& method, const std::string& request) const {
    grpc::GenericStub stub(Channel());
    grpc::ClientContext context;
    const grpc::Slice slice(request);
    const grpc::ByteBuffer sent(&slice, 1);
    grpc::ByteBuffer received;
    grpc::CompletionQueue queue;
    grpc::Status status;
    const auto call = stub.PrepareUnaryCall(&context, method, sent, &queue);
    call->StartCall();
    call->Finish(&received, &status, nullptr);
    void* tag = nullptr;
    bool ok = false;
    queue.Next(&tag, &ok);
    grpc::Slice whole;
    EXPECT_TRUE(status.ok() && received.DumpToSingleSlice(&whole).ok()) << status.error_message();
    return {whole.begin(), whole.end()};
  }

  std::unique_ptr<engine::Device> device_ = engine::OpenDevice("auto", {64 << 20}).value();
  std::unique_ptr<server::Server> server_ =
      server::Server::Start(*device_, {"127.0.0.1:0"}).value();
  Client client_{server_->address()};
};

TEST_F(ClientTest, PutsGetsListsAndDeletes) {
  std::vector<int32_t> values(3'000'001);
  for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<int32_t>(i);
  const HostTensor large = I32({std::ssize(values)}, values);
  std::vector<int64_t> done;
  ASSERT_OK(client_.Put("a/large", large,
                        {.progress = [&](int64_t bytes, int64_t) { done.push_back(bytes); }}));
  EXPECT_EQ(done.size(), 12U);
  EXPECT_EQ(done.back(), large.spec.bytes());
  ASSERT_OK(client_.Put("a/empty", F32({2, 0}, {})));
  ASSERT_OK(client_.Put("scalar", F32({}, {7})));

  EXPECT_TRUE(client_.Get("a/large").value().bytes == large.bytes);
  EXPECT_EQ(client_.Get("a/empty").value().spec.ToString(), "f32 [2, 0]");
  EXPECT_EQ(client_.Stat("scalar").value().ToString(), "f32 []");
  const auto parts = client_.GetParts(
      Parse<v1::GetRequest>("name: 'a/large' ranges: [{offset: 8 length: 4}, {length: 4}]"));
  EXPECT_EQ(parts.value().bytes, I32({2}, {2, 0}).bytes);
  EXPECT_TRUE(
      Fails(client_.GetParts(Parse<v1::GetRequest>("name: 'scalar' ranges {offset: 2 length: 3}")),
            StatusCode::kOutOfRange, "within 4 bytes"));
  const auto listed = client_.List("a/").value();
  ASSERT_EQ(listed.size(), 2U);
  EXPECT_EQ(listed[0].name(), "a/empty");

  for (const char* name : {"a/large", "a/empty", "scalar"}) ASSERT_OK(client_.Delete(name));
  EXPECT_TRUE(Fails(client_.Delete("scalar"), StatusCode::kNotFound, "'scalar'"));
  EXPECT_TRUE(Fails(client_.Get("scalar"), StatusCode::kNotFound, "'scalar'"));
  EXPECT_EQ(client_.ServerInfo().value().memory_used_bytes(), 0);
}

TEST_F(ClientTest, ARefusedPutKeepsTheOldTensor) {
  ASSERT_OK(client_.Put("t", F32({1}, {1})));
  EXPECT_TRUE(Fails(client_.Put("t", Zeros(DType::kU8, {65 << 20})), StatusCode::kResourceExhausted,
                    "65.0 MiB"));
  EXPECT_TRUE(Fails(client_.Put("\xFF", F32({1}, {1})), StatusCode::kInvalidArgument, "UTF-8"));
  const auto stub = v1::TensorService::NewStub(Channel());
  const auto send = [&](const char* message, bool cancel) {
    grpc::ClientContext context;
    v1::PutResponse response;
    const auto writer = stub->Put(&context, &response);
    writer->Write(Parse<v1::PutRequest>(message));
    cancel ? context.TryCancel() : static_cast<void>(writer->WritesDone());
    return writer->Finish().error_code();
  };
  EXPECT_EQ(send("info {name: 't' dtype: D_TYPE_U8 shape: 2} chunk: 'a'", false),
            grpc::INVALID_ARGUMENT);
  EXPECT_EQ(send("info {name: 't' dtype: D_TYPE_U8 shape: 2} chunk: 'a'", true), grpc::CANCELLED);
  EXPECT_EQ(send("info {name: 't' dtype: 99}", false), grpc::INVALID_ARGUMENT);
  EXPECT_EQ(send("chunk: 'a'", false), grpc::INVALID_ARGUMENT);
  EXPECT_EQ(Values<float>(client_.Get("t").value()), std::vector<float>{1});
}

TEST_F(ClientTest, DetectsInlineOrIntoTheStore) {
  v1::DetectRequest request = Request(3);
  const auto response = client_.Detect(request);
  ASSERT_OK(response);
  const std::vector<Detection> detections = Unpack(response->images(0));
  ASSERT_EQ(detections.size(), 1U);
  EXPECT_EQ(detections[0].box, (std::array<float, 4>{0, 0, 6, 2}));
  EXPECT_EQ(detections[0].class_id, 1);
  EXPECT_GT(response->timings().compute_ns(), 0);

  request.set_store_as("out");
  EXPECT_EQ(client_.Detect(request).value().stored_size(), 7);
  EXPECT_EQ(Values<float>(client_.Get("out.boxes").value()), (std::vector<float>{0, 0, 6, 2}));
}

TEST_F(ClientTest, MessagesMayExceedFourMebibytes) {
  auto request = Parse<v1::DecodeBoxesRequest>("op {coding: CODING_SSD anchors {name: 'anchors'}}");
  const HostTensor zeros = Zeros(DType::kF32, {400'000, 4});
  ASSERT_OK(client_.Put("anchors", zeros));
  *request.mutable_op()->mutable_deltas() = Inline(zeros);
  EXPECT_TRUE(client_.DecodeBoxes(request).value().boxes().data() == zeros.bytes);
  request.set_store_as("decoded");
  EXPECT_EQ(client_.DecodeBoxesAsync(request).get().value().stored(0).name(), "decoded");
}

TEST_F(ClientTest, RunsSeveralOpsInOneCall) {
  ASSERT_OK(client_.Put("boxes", F32({2, 2, 4}, {0, 0, 9, 4, 0, 0, 4, 4, 0, 0, 1, 1, 2, 2, 3, 3})));
  ASSERT_OK(client_.Put("scores", F32({2, 2}, {1, 2, 4, 3})));
  auto response = client_
                      .RunAsync(Parse<v1::RunRequest>(R"(program {
      steps {op {clip_boxes {boxes {name: 'boxes'} image_size {width: 4 height: 4}}} outputs {name: 'clipped'}}
      steps {op {nms {boxes {name: 'clipped'} scores {name: 'scores'}}} outputs {name: 'keep' fetch: true}}})"))
                      .get();
  ASSERT_OK(response);
  EXPECT_EQ(Values<int32_t>(FromProto(response->fetched(0).tensor()).value()),
            (std::vector{1, -1, 0, 1}));
  EXPECT_TRUE(Fails(client_.Run(Parse<v1::RunRequest>("program {steps {}}")),
                    StatusCode::kInvalidArgument, "step 1: op"));
}

TEST_F(ClientTest, BuildsRegistersAndRunsAProgram) {
  v1::Program program;
  auto& scale = *AddStep(program, {Intermediate("scaled")}).mutable_multiply();
  *scale.mutable_a() = Named("x");
  *scale.mutable_b() = Number(-0.5);
  auto& best = *AddStep(program, {ToFetch("values"), ToStore("places")}).mutable_top_k();
  *best.mutable_input() = Named("scaled");
  best.set_k(2);
  ASSERT_OK(client_.RegisterProgram("lowest", program));
  EXPECT_EQ(client_.ListPrograms().value().at(0).outputs_size(), 2);

  v1::RunRequest request;
  request.set_program_name("lowest");
  (*request.mutable_inputs())["x"] = Inline(F32({3}, {4, 8, 2}));
  const auto response = client_.Run(request);
  ASSERT_OK(response);
  EXPECT_EQ(Values<float>(Fetched(*response, "values").value()), (std::vector<float>{-1, -2}));
  EXPECT_TRUE(Fails(Fetched(*response, "places"), StatusCode::kNotFound, "'places'"));

  v1::SortRequest sort;
  *sort.mutable_op()->mutable_input() = Stored("places");
  EXPECT_EQ(Values<int64_t>(FromProto(client_.SortAsync(sort).get().value().values()).value()),
            (std::vector<int64_t>{0, 2}));
  ASSERT_OK(client_.UnregisterProgram("lowest"));
  EXPECT_TRUE(Fails(client_.Run(request), StatusCode::kNotFound, "'lowest'"));
}

TEST_F(ClientTest, ManyThreadsAndFuturesEachGetTheirOwnAnswer) {
  std::vector<std::thread> threads;
  for (int thread = 1; thread <= 8; ++thread) {
    threads.emplace_back([this, thread] {
      std::map<float, Client::Future<v1::DetectResponse>> futures;
      for (int i = 0; i < 40; ++i) {
        const auto centre = static_cast<float>(100 * thread + i);
        futures[centre] = client_.DetectAsync(Request(centre));
        EXPECT_EQ(client_.Detect(Request(centre)).value().images(0).boxes(2), 2 * centre);
      }
      for (auto& [centre, future] : futures)
        EXPECT_EQ(future.get().value().images(0).boxes(2), 2 * centre);
    });
  }
  for (std::thread& thread : threads) thread.join();
}

TEST_F(ClientTest, APutOrADeleteCanDependOnAVersion) {
  const HostTensor several_chunks = Zeros(DType::kU8, {3 * kChunkBytes});
  ASSERT_OK(client_.Put("x", several_chunks, {.if_version = 0}));
  const int64_t version = client_.Describe("x").value().version();
  ASSERT_OK(client_.Put("x", F32({1}, {1}), {.if_version = version}));
  EXPECT_TRUE(Fails(client_.Put("x", several_chunks, {.if_version = version}), StatusCode::kAborted,
                    "expected version"));
  EXPECT_TRUE(Fails(client_.Delete("x", {.if_version = version}), StatusCode::kAborted,
                    "expected version"));
  ASSERT_OK(client_.Delete("x", {.if_version = client_.Describe("x").value().version()}));
}

TEST_F(ClientTest, AFullQueueRefusesEveryTransferAtItsStartAndNoneLater) {
  const std::string state = absl::StrCat(testing::TempDir(), "tensord-full-queue-", getpid());
  server_.reset();
  server_ =
      server::Server::Start(*device_, {.listen = "127.0.0.1:0", .max_queue = 0, .state_dir = state})
          .value();
  const Client client(server_->address());
  const HostTensor tensor = Zeros(DType::kU8, {3 * kChunkBytes});
  ASSERT_OK(client.Put("x", tensor));
  std::vector<engine::Lease> held = HoldEveryLane(*device_);
  for (const char* ranges : {"", "ranges {offset: 1 length: 1}"}) {
    const auto request = Parse<v1::GetRequest>(absl::StrCat("name: 'x' ", ranges));
    EXPECT_TRUE(Fails(client.GetParts(request), StatusCode::kResourceExhausted, "queue is full"));
  }
  EXPECT_TRUE(Fails(client.Put("y", tensor, {.persist = true}), StatusCode::kResourceExhausted,
                    "queue is full"));

  // The lanes are taken once all the data is there, so that only saving it has to wait.
  const size_t lanes = held.size();
  held.clear();
  grpc::ClientContext context;
  v1::PutResponse response;
  const auto writer = v1::TensorService::NewStub(Channel())->Put(&context, &response);
  const int64_t used = device_->budget().used();
  writer->Write(Parse<v1::PutRequest>(
      "info {name: 'y' dtype: D_TYPE_U8 shape: 1 persistent: true} chunk: 'a'"));
  while (device_->budget().used() == used) std::this_thread::yield();
  while (held.size() < lanes) std::ranges::move(HoldEveryLane(*device_), std::back_inserter(held));
  writer->WritesDone();
  auto status = std::async(std::launch::async, [&] { return writer->Finish(); });
  while (device_->lanes().queued() == 0 &&
         status.wait_for(std::chrono::milliseconds(1)) != std::future_status::ready) {
  }
  held.clear();
  EXPECT_TRUE(status.get().ok());
  std::filesystem::remove_all(state);
}

TEST_F(ClientTest, AFutureOutlivesItsClient) {
  auto future = Client(server_->address()).NmsAsync({});
  EXPECT_TRUE(Fails(future.get(), StatusCode::kInvalidArgument, "nms: boxes: expected a tensor"));
}

TEST_F(ClientTest, ADeadlineOrAMissingServerIsNamed) {
  // gRPC rounds a deadline up to the millisecond, which is time enough for a free lane to answer.
  auto held = HoldEveryLane(*device_);
  EXPECT_EQ(client_.Detect(Request(1), {.timeout = std::chrono::seconds(0)}).status().code(),
            StatusCode::kDeadlineExceeded);
  held.clear();
  const std::string address = server_->address();
  const std::string boot_id = client_.ServerInfo().value().boot_id();
  EXPECT_TRUE(
      Fails(server::Server::Start(*device_, {address}), StatusCode::kUnavailable, "in use"));
  server_.reset();
  EXPECT_TRUE(Fails(client_.Detect(Request(1)), StatusCode::kUnavailable, address));
  server_ = server::Server::Start(*device_, {address}).value();
  EXPECT_NE(Client(address).ServerInfo().value().boot_id(), boot_id);
}

TEST_F(ClientTest, ServesStandardHealthAndReflection) {
  const std::string serving = "\x08\x01";
  EXPECT_EQ(RawCall("/grpc.health.v1.Health/Check", ""), serving);
  EXPECT_EQ(RawCall("/grpc.health.v1.Health/Check", "\x0A\x18tensord.v1.TensorService"), serving);
  const std::string list_services = "\x3A\x01*";
  EXPECT_NE(RawCall("/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo", list_services)
                .find("tensord.v1.TensorService"),
            std::string::npos);
}

TEST(MaskTest, SamplesTheGridOverTheImage) {
  // The second of two 2 x 2 masks has its upper right pixel set. It covers x from -2 to 2.
  const auto masks = Parse<v1::Masks>(
      R"(bits: '\x00\x00\x40\x00' size {width: 2 height: 2} extent: [-2, 0, 2, 4])");
  EXPECT_EQ(Mask(masks, 1, 3, 4).RunLengths(), (std::vector<int64_t>{0, 2, 2, 2, 6}));
  EXPECT_EQ(Mask(masks, 0, 3, 4).RunLengths(), std::vector<int64_t>{12});
}

}  // namespace
}  // namespace tensord::test
