// What tensord relies on of the private interfaces in proto/private_api.
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <grpcpp/grpcpp.h>

#include "tensord/proto/private_api/grpc_client.h"
#include "tensord/proto/private_api/grpc_server.h"
#include "tensord/proto/private_api/protobuf.h"
#include "tensord/server/grpc/dispatcher.h"
#include "tensord/server/net/listener.h"
#include "tensord/tests/support/tensors.h"
#include "tensord/v1/service.pb.h"

namespace tensord::test {
namespace {

TEST(PrivateApiTest, AStringFieldIsValidExactlyIfItParses) {
  const google::protobuf::LogSilencer quiet;
  for (const std::string text : {"", "caf\xC3\xA9", "\xC3", "\xC0\x80", "\xED\xA0\x80", "\xFF"}) {
    const std::string field = std::string{'\n', static_cast<char>(text.size())} + text;
    EXPECT_EQ(private_api::IsValidStringField(text), v1::StatRequest().ParseFromString(field));
  }
}

TEST(PrivateApiTest, SkippingFieldsCopiesThemWhole) {
  const std::string whole =
      Parse<v1::PutRequest>("info {name: 'a'} if_version: -1").SerializeAsString();
  google::protobuf::io::ArrayInputStream source(whole.data(), static_cast<int>(whole.size()));
  google::protobuf::io::CodedInputStream input(&source);
  std::string copy;
  {
    google::protobuf::io::StringOutputStream sink(&copy);
    google::protobuf::io::CodedOutputStream output(&sink);
    while (const uint32_t tag = input.ReadTag()) {
      ASSERT_TRUE(private_api::WireFormat::SkipField(&input, tag, &output));
    }
  }
  EXPECT_EQ(copy, whole);
}

// Answers with the request's chunk, and with its connection as the version.
class ConnectionService final : public server::Service {
 public:
  ConnectionService() : Service("test") {
    Add({"Echo", server::Method::kUnary, server::Method::kUses, [](server::Turn& turn) {
           v1::PutRequest message;
           TD_RETURN_IF_ERROR(turn.Parse(message));
           message.set_if_version(reinterpret_cast<intptr_t>(turn.caller.origin.connection));
           return turn.Send(message);
         }});
  }
};

TEST(PrivateApiTest, RawCallsOnAdoptedConnectionsTellThoseApartAndAreInflatedByUs) {
  const std::array<std::unique_ptr<server::Service>, 1> services = {
      std::make_unique<ConnectionService>()};
  engine::HostBudget memory(1 << 20);
  server::Admission admission(memory, {});
  grpc::ServerBuilder builder;
  const std::string address = absl::StrCat("unix:", testing::TempDir(), "private-api-", getpid());
  auto listener = server::Listener::Open(
                      address, private_api::Acceptor(builder, grpc::InsecureServerCredentials()))
                      .value();
  server::Dispatcher dispatcher(builder, services, admission, {.max_threads = 2});
  const std::unique_ptr<grpc::Server> running = builder.BuildAndStart();
  dispatcher.Start();
  listener->Start();

  v1::PutRequest sent;
  sent.mutable_chunk()->assign(1000, 'a');
  const grpc::Slice bytes(sent.SerializeAsString());
  const private_api::RpcMethod method("/test/Echo", private_api::RpcMethod::NORMAL_RPC);
  const auto connection_of = [&](grpc::Channel& channel, grpc_compression_algorithm compression) {
    grpc::ClientContext context;
    context.set_compression_algorithm(compression);
    const grpc::ByteBuffer request(&bytes, 1);
    v1::PutRequest answer;
    grpc::CompletionQueue queue;
    auto* call = private_api::PrepareUnary(channel, &queue, method, context, request);
    call->StartCall();
    grpc::ByteBuffer received;
    grpc::Status status;
    call->Finish(&received, &status, &status);
    void* tag = nullptr;
    bool ok = false;
    EXPECT_TRUE(queue.Next(&tag, &ok) && status.ok());
    EXPECT_TRUE(grpc::SerializationTraits<v1::PutRequest>::Deserialize(&received, &answer).ok());
    EXPECT_EQ(answer.chunk(), sent.chunk());
    return answer.if_version();
  };
  grpc::ChannelArguments own;
  own.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  const auto one = grpc::CreateCustomChannel(address, grpc::InsecureChannelCredentials(), own);
  const auto other = grpc::CreateCustomChannel(address, grpc::InsecureChannelCredentials(), own);
  const int64_t connection = connection_of(*one, GRPC_COMPRESS_NONE);
  EXPECT_EQ(connection_of(*one, GRPC_COMPRESS_GZIP), connection);
  EXPECT_NE(connection_of(*other, GRPC_COMPRESS_NONE), connection);
  listener.reset();
  running->Shutdown(std::chrono::system_clock::now());
  dispatcher.Stop();
}

}  // namespace
}  // namespace tensord::test
