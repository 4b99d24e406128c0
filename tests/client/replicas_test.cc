#include <grpcpp/grpcpp.h>

#include "tensord/client/client.h"
#include "tensord/kernels/device_loss.h"
#include "tensord/server/server.h"
#include "tensord/tests/support/tensors.h"
#include "tensord/v1/service.grpc.pb.h"

namespace tensord::test {
namespace {

// It fails after its response has begun, as a replica does that dies while it writes one.
class DyingService final : public v1::TensorService::Service {
 public:
  DyingService() {
    MarkMethodStreamed(
        v1::NmsRequest::descriptor()->file()->service(0)->FindMethodByName("Nms")->index(),
        new grpc::internal::StreamedUnaryHandler<v1::NmsRequest, v1::NmsResponse>(
            [this](grpc::ServerContext* context, auto* stream) {
              v1::NmsRequest request;
              stream->Read(&request);
              context->AddInitialMetadata("begun", "yes");
              stream->SendInitialMetadata();
              if (failures_left-- > 0) return grpc::Status(grpc::UNKNOWN, "Stream removed");
              stream->Write({});
              return grpc::Status::OK;
            }));
  }

  std::atomic<int> failures_left = 0;
};

TEST(ReplicasTest, ACallIsRepeatedEvenAfterItsResponseBegan) {
  DyingService service;
  int port = 0;
  const auto server = grpc::ServerBuilder()
                          .AddListeningPort("127.0.0.1:0", grpc::InsecureServerCredentials(), &port)
                          .RegisterService(&service)
                          .BuildAndStart();
  const Client replicas(absl::StrCat("replicas:127.0.0.1:", port));
  for (const int failures : {2, 3}) {
    service.failures_left = failures;
    EXPECT_EQ(replicas.Nms({}).ok(), failures == 2);
    service.failures_left = failures;
    EXPECT_EQ(replicas.NmsAsync({}).get().ok(), failures == 2);
  }
  service.failures_left = 1;
  EXPECT_FALSE(Client(absl::StrCat("127.0.0.1:", port)).Nms({}).ok());
}

TEST(ReplicasTest, ARestartIsToldFromAMissingTensor) {
  const auto device = engine::OpenCpuDevice(1 << 20);
  auto server = server::Server::Start(*device, {"127.0.0.1:0"}).value();
  const std::string address = server->address();
  const Client client(address);
  EXPECT_FALSE(ServerRestarted(client.Stat("x").status()));
  EXPECT_FALSE(ServerRestarted(client.Get("x").status()));
  server.reset();
  server = server::Server::Start(*device, {address}).value();
  while (!client.CheckHealth().ok()) std::this_thread::sleep_for(std::chrono::milliseconds(10));
  EXPECT_TRUE(ServerRestarted(client.Stat("x").status()));
  EXPECT_TRUE(ServerRestarted(client.Get("x").status()));
  EXPECT_FALSE(ServerRestarted(Client(address).Stat("x").status()));
}

TEST(ReplicasTest, ALostDeviceFailsHealthAndEveryRequest) {
  const auto device = engine::OpenCpuDevice(1 << 20);
  const auto server = server::Server::Start(*device, {"127.0.0.1:0"}).value();
  const Client client(server->address());
  ASSERT_OK(client.CheckHealth());
  kernels::device_loss = "a planted fault";
  EXPECT_TRUE(Fails(client.CheckHealth(), absl::StatusCode::kUnavailable, "not serving"));
  EXPECT_TRUE(Fails(client.List(), absl::StatusCode::kUnavailable, "a planted fault"));
  kernels::device_loss = nullptr;
}

}  // namespace
}  // namespace tensord::test
