// The floor on the wire: a bare synchronous gRPC server that answers a Detect by uploading its
// head, if that is inline, launching one kernel and waiting.
//
//   floor_server DEVICE
#include <iostream>

#include <grpcpp/grpcpp.h>

#include "tensord/core/process.h"
#include "tensord/engine/device/device.h"
#include "tensord/kernels/create/create.h"
#include "tensord/v1/service.grpc.pb.h"

namespace tensord::bench {
namespace {

class FloorService final : public v1::TensorService::Service {
 public:
  explicit FloorService(engine::Device& device) : device_(device) {}

  grpc::Status Detect(grpc::ServerContext* /*context*/, const v1::DetectRequest* request,
                      v1::DetectResponse* /*response*/) override {
    const absl::Status status = Touch(request->op().predictions().tensor().data());
    return {static_cast<grpc::StatusCode>(status.code()), std::string(status.message())};
  }

  grpc::Status Stream(
      grpc::ServerContext* context,
      grpc::ServerReaderWriter<v1::StreamResponse, v1::StreamRequest>* stream) override {
    for (v1::StreamRequest request; stream->Read(&request);) {
      grpc::Status status = Detect(context, &request.job().detect(), nullptr);
      if (!status.ok() || !stream->Write({})) return status;
    }
    return grpc::Status::OK;
  }

 private:
  absl::Status Touch(const std::string& head) {
    const engine::Interrupt never;
    TD_ASSIGN_OR_RETURN(const engine::Lease lane, device_.lanes().Acquire(never));
    TD_ASSIGN_OR_RETURN(const kernels::Buffer buffer, lane->Allocate(std::ssize(head)));
    if (!head.empty())
      TD_RETURN_IF_ERROR(lane->Upload(buffer.get(), head.data(), std::ssize(head)));
    TD_ASSIGN_OR_RETURN(const TensorSpec one, TensorSpec::Make(DType::kF32, {1}));
    TD_RETURN_IF_ERROR(lane->Launch([&](kernels::Context& context) {
      return kernels::FillLinear(context, 0, {1}, {one, buffer.get()});
    }));
    return lane->Wait();
  }

  engine::Device& device_;
};

absl::Status Serve(const std::string& choice) {
  TuneProcess();
  TD_ASSIGN_OR_RETURN(const auto device, engine::OpenDevice(choice));
  FloorService service(*device);
  int port = 0;
  const auto server = grpc::ServerBuilder()
                          .AddListeningPort("127.0.0.1:0", grpc::InsecureServerCredentials(), &port)
                          .SetMaxReceiveMessageSize(-1)
                          .RegisterService(&service)
                          .BuildAndStart();
  std::cerr << "listening on 127.0.0.1:" << port << "\n";
  server->Wait();
  return absl::OkStatus();
}

}  // namespace
}  // namespace tensord::bench

int main(int argc, char** argv) {
  if (argc == 2) std::cerr << tensord::bench::Serve(argv[1]) << "\n";
  return 1;
}
