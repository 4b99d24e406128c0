// The dispatcher with handlers that do nothing, under callers that stall, leave and overreach. It
// is built with AddressSanitizer and UndefinedBehaviorSanitizer, which also find any call that
// leaks.
#include "tensord/server/grpc/dispatcher.h"

#include <random>

#include <grpcpp/grpcpp.h>
#include <grpcpp/impl/codegen/proto_utils.h>
#include <grpcpp/support/sync_stream.h>

#include "tensord/proto/private_api/grpc_server.h"
#include "tensord/server/net/listener.h"
#include "tensord/tests/support/tensors.h"
#include "tensord/v1/service.pb.h"

namespace tensord::test {
namespace {

using namespace server;
using namespace std::chrono_literals;
using Message = v1::PutRequest;

constexpr int64_t kMemoryLimit = 32 << 20;

// A request's `if_version` is the length of the answer that it wants.
class EchoService final : public Service {
 public:
  EchoService() : Service("test") {
    const Method::Handler answer = [](Turn& turn) -> absl::Status {
      Message message;
      TD_RETURN_IF_ERROR(turn.Parse(message));
      TD_RETURN_IF_ERROR(turn.caller.origin.Hold(message.if_version(), "the answer"));
      message.mutable_chunk()->assign(message.if_version(), 'a');
      return turn.Send(std::move(message));
    };
    Add({"Unary", Method::kUnary, Method::kUses, answer});
    Add({"Stream", Method::kStream, Method::kUses, answer});
    Add({"Upload", Method::kUpload, Method::kUses, [held = in_handlers_](Turn& turn) {
           Message message;
           return turn.has_request ? turn.Parse(message) : turn.Send(message);
         }});
    Add({"Download", Method::kDownload, Method::kUses, [held = in_handlers_](Turn& turn) {
           Message message;
           message.mutable_chunk()->resize(1 << 20);
           return turn.Send(std::move(message));
         }});
    Add({"Watch", Method::kDownload, Method::kHealth, [held = in_handlers_](Turn& turn) {
           turn.pause = true;
           return absl::OkStatus();
         }});
  }

  // The calls that still hold a copy of one of the last three handlers.
  int64_t open_handlers() const { return in_handlers_.use_count() - 4; }

 private:
  const std::shared_ptr<int> in_handlers_ = std::make_shared<int>();
};

// A call of any kind, as a two-way stream.
class ClientCall {
 public:
  ClientCall(const std::shared_ptr<grpc::Channel>& channel, const char* path,
             const std::function<void(grpc::ClientContext&)>& prepare = {}) {
    if (prepare) prepare(context_);
    stream_.reset(grpc::internal::ClientReaderWriterFactory<Message, Message>::Create(
        channel.get(), {path, grpc::internal::RpcMethod::BIDI_STREAMING}, &context_));
  }

  bool Ask(int64_t answer_bytes, size_t request_bytes = 0) {
    Message message;
    message.set_if_version(answer_bytes);
    message.mutable_chunk()->resize(request_bytes);
    return stream_->Write(message);
  }

  // The length of the next answer, or -1.
  int64_t Read() {
    Message message;
    return stream_->Read(&message) ? std::ssize(message.chunk()) : -1;
  }

  void EndRequests() { stream_->WritesDone(); }
  void Cancel() { context_.TryCancel(); }

  // Waits for the server to end the call.
  absl::Status Outcome() {
    while (Read() >= 0) {
    }
    const grpc::Status status = stream_->Finish();
    return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
  }

 private:
  grpc::ClientContext context_;
  std::unique_ptr<grpc::ClientReaderWriter<Message, Message>> stream_;
};

class DispatcherTest : public testing::Test {
 protected:
  void Start(std::chrono::nanoseconds stall_timeout, const std::string& address = "127.0.0.1:0") {
    grpc::ServerBuilder builder;
    listener_ =
        Listener::Open(address, private_api::Acceptor(builder, grpc::InsecureServerCredentials()))
            .value();
    address_ = listener_->address();
    builder.SetMaxReceiveMessageSize(-1);
    dispatcher_.emplace(builder, services_, admission_,
                        Dispatcher::Options{.stall_timeout = stall_timeout, .max_threads = 16});
    server_ = builder.BuildAndStart();
    dispatcher_->Start();
    listener_->Start();
  }

  void Stop() {
    if (listener_ == nullptr) return;
    listener_.reset();
    dispatcher_->Drain();
    server_->Shutdown(std::chrono::system_clock::now() + 500ms);
    dispatcher_->Stop();
  }

  void TearDown() override {
    Stop();
    EXPECT_EQ(memory_.used(), 0);
    EXPECT_EQ(service().open_handlers(), 0);
  }

  // A connection of its own, which takes little of an answer before it is read.
  std::shared_ptr<grpc::Channel> Connect() const {
    grpc::ChannelArguments arguments;
    arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
    arguments.SetInt(GRPC_ARG_HTTP2_BDP_PROBE, 0);
    arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
    arguments.SetMaxReceiveMessageSize(-1);
    return grpc::CreateCustomChannel(address_, grpc::InsecureChannelCredentials(), arguments);
  }

  static absl::Status Ask(const std::shared_ptr<grpc::Channel>& channel, int64_t answer_bytes) {
    ClientCall call(channel, "/test/Unary");
    call.Ask(answer_bytes);
    return call.Outcome();
  }

  static void Await(const std::function<bool()>& condition) {
    while (!condition()) std::this_thread::sleep_for(1ms);
  }

  const EchoService& service() const { return static_cast<EchoService&>(*services_[0]); }

  const std::array<std::unique_ptr<Service>, 1> services_ = {std::make_unique<EchoService>()};
  engine::HostBudget memory_{kMemoryLimit};
  Admission admission_{memory_, {}};
  std::optional<Dispatcher> dispatcher_;
  std::unique_ptr<grpc::Server> server_;
  std::unique_ptr<Listener> listener_;
  std::string address_;
};

constexpr auto kExhausted = absl::StatusCode::kResourceExhausted;
constexpr auto kLate = absl::StatusCode::kDeadlineExceeded;

TEST_F(DispatcherTest, StalledCallsEndAndAnIdleStreamDoesNot) {
  Start(100ms);
  const auto channel = Connect();
  ClientCall idle(channel, "/test/Stream");
  ClientCall silent(channel, "/test/Upload");
  ClientCall no_request(channel, "/test/Unary");
  ClientCall unread(Connect(), "/test/Download");
  unread.Ask(0);
  ClientCall trickle(channel, "/test/Upload");
  while (trickle.Ask(0, 1)) std::this_thread::sleep_for(5ms);
  EXPECT_TRUE(Fails(trickle.Outcome(), kLate, "the upload stalled"));
  EXPECT_TRUE(Fails(silent.Outcome(), kLate, "the upload stalled"));
  EXPECT_TRUE(Fails(no_request.Outcome(), kLate, "did not arrive"));
  Await([&] { return service().open_handlers() == 0; });
  EXPECT_FALSE(unread.Outcome().ok());

  ASSERT_TRUE(idle.Ask(7));
  EXPECT_EQ(idle.Read(), 7);
  Stop();
  EXPECT_TRUE(Fails(idle.Outcome(), absl::StatusCode::kUnavailable, "stopping"));
}

TEST_F(DispatcherTest, UnreadAnswersAreCountedAndLeaveRoomForOtherConnections) {
  // Its clients all have the same address.
  Start(1h, absl::StrCat("unix:", testing::TempDir(), "tensord-dispatcher-", getpid()));
  const auto greedy = Connect();
  ClientCall unread(greedy, "/test/Stream");
  unread.Ask(20 << 20);
  Await([&] { return memory_.used() >= 20 << 20; });
  EXPECT_TRUE(Fails(Ask(greedy, 6 << 20), kExhausted, "allows one connection"));
  ASSERT_OK(Ask(greedy, 100));
  ASSERT_OK(Ask(Connect(), 6 << 20));
  EXPECT_TRUE(Fails(Ask(Connect(), 13 << 20), kExhausted, "allows requests"));
  EXPECT_EQ(unread.Read(), 20 << 20);
  Await([&] { return memory_.used() == 0; });
  unread.EndRequests();
  ASSERT_OK(unread.Outcome());
}

TEST_F(DispatcherTest, ACompressedRequestIsCountedAsItInflates) {
  Start(1h);
  for (const auto algorithm : {GRPC_COMPRESS_GZIP, GRPC_COMPRESS_DEFLATE}) {
    for (const size_t bytes : {size_t{1} << 20, size_t{kMemoryLimit}}) {
      ClientCall call(Connect(), "/test/Unary",
                      [&](auto& context) { context.set_compression_algorithm(algorithm); });
      call.Ask(5, bytes);
      if (bytes == kMemoryLimit) {
        EXPECT_TRUE(Fails(call.Outcome(), kExhausted, "inflating"));
        continue;
      }
      EXPECT_EQ(call.Read(), 5);
      ASSERT_OK(call.Outcome());
    }
  }
}

TEST_F(DispatcherTest, IdleStreamsGiveWayOnceAllPlacesAreTaken) {
  Start(100ms);
  const auto [total, per_connection, calls] = Admission::kLimits[Admission::kStreams];
  std::list<ClientCall> streams;
  const auto open = [&](const std::shared_ptr<grpc::Channel>& channel, int count) {
    for (int i = 0; i < count; ++i) streams.emplace_back(channel, "/test/Stream");
    streams.back().Ask(1);
    return streams.back().Read() == 1;
  };
  const auto first = Connect();
  ASSERT_TRUE(open(first, per_connection));
  EXPECT_TRUE(Fails(ClientCall(first, "/test/Stream").Outcome(), kExhausted, "on one connection"));
  ASSERT_OK(Ask(first, 1));
  open(Connect(), total - per_connection);
  EXPECT_TRUE(Fails(streams.front().Outcome(), absl::StatusCode::kUnavailable, "was idle"));
  streams.pop_front();
  Await([&] { return open(first, 1); });
  for (ClientCall& stream : streams) {
    stream.Cancel();
    stream.Outcome().IgnoreError();
  }
}

TEST_F(DispatcherTest, ManyCallsOfAnUnknownMethodAreRefusedBesideOtherWork) {
  Start(30s);
  const auto call_often = [&] {
    const auto channel = Connect();
    for (int round = 0; round < 40; ++round) {
      ASSERT_OK(Ask(channel, 1));  // Overlapping requests make several threads poll.
      std::list<ClientCall> calls;
      for (int i = 0; i < 20; ++i) calls.emplace_back(channel, "/test/Absent");
      for (ClientCall& call : calls) {
        ASSERT_TRUE(Fails(call.Outcome(), absl::StatusCode::kUnimplemented, "/test/Absent"));
      }
    }
  };
  std::array<std::jthread, 12> callers;
  for (std::jthread& caller : callers) caller = std::jthread(call_often);
}

TEST_F(DispatcherTest, CallersThatLeaveAtAnyPointAndAStopLeaveNothingBehind) {
  Start(2ms);
  std::atomic<int> calls = 0;
  std::atomic<int> answers = 0;
  std::atomic<bool> stopped = false;
  const auto misbehave = [&](int seed) {
    std::mt19937 random(seed);
    const std::array paths = {"/test/Unary",    "/test/Stream", "/test/Upload",
                              "/test/Download", "/test/Watch",  "/test/Absent"};
    for (auto channel = Connect(); !stopped; ++calls) {
      if (random() % 20 == 0) channel = Connect();
      ClientCall call(channel, paths[random() % paths.size()], [&](auto& context) {
        context.set_deadline(std::chrono::system_clock::now() +
                             std::chrono::milliseconds(random() % 150));
      });
      for (uint32_t steps = random() % 5; steps > 0; --steps) {
        if (!call.Ask(int64_t{1} << random() % 21, random() % 100'000)) break;
        if (random() % 2 == 0 && call.Read() > 0) ++answers;
        if (random() % 8 == 0) std::this_thread::sleep_for(1ms * (random() % 120));
      }
      if (random() % 2 == 0) call.Cancel();
      call.Outcome().IgnoreError();
    }
  };
  std::array<std::jthread, 12> callers;
  for (int seed = 0; std::jthread & caller : callers) caller = std::jthread(misbehave, seed++);
  Await([&] { return calls > 600 && answers > 50; });
  Stop();
  stopped = true;
}

}  // namespace
}  // namespace tensord::test
