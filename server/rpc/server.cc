#include "tensord/server/rpc/server.h"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <regex>

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/grpcpp.h>
#include <grpcpp/health_check_service_interface.h>

#include "tensord/server/inference/service.h"
#include "tensord/server/rpc/service.h"

namespace tensord::server {
namespace {

// gRPC would unlink the socket, and so take the address from the server that is using it.
bool SomeoneListensAt(const std::string& path) {
  sockaddr_un address = {.sun_family = AF_UNIX};
  path.copy(address.sun_path, sizeof(address.sun_path) - 1);
  const int probe = socket(AF_UNIX, SOCK_STREAM, 0);
  const bool connected =
      connect(probe, reinterpret_cast<sockaddr*>(&address), sizeof(address)) == 0;
  close(probe);
  return connected;
}

absl::Status CheckAddress(const ServerOptions& options) {
  const std::string& address = options.listen;
  if (address.starts_with("unix:")) {
    if (!SomeoneListensAt(address.substr(5))) return absl::OkStatus();
    return absl::UnavailableError(absl::StrCat("another server is listening on ", Quoted(address)));
  }
  std::smatch parts;
  if (address.size() > 300 || !std::regex_match(address, parts, std::regex(R"((.+):(\d{1,5}))")) ||
      std::stoi(parts[2]) > 65535) {
    return Invalid("listen: expected HOST:PORT or unix:PATH, got ", Quoted(address));
  }
  if (!options.allow_unauthenticated &&
      !std::regex_match(parts[1].str(), std::regex(R"(localhost|\[::1\]|127(\.\d+){3})"))) {
    return Invalid("listen: expected a loopback address, got ", Quoted(address),
                   "; --allow-unauthenticated serves everyone who can reach that one");
  }
  return absl::OkStatus();
}

class GrpcServer final : public Server {
 public:
  GrpcServer(Device& device, const ServerOptions& options)
      : runtime_(device, options.allow_shared_memory,
                 options.max_batch.value_or(
                     device.lanes().backend() == kernels::Backend::kCuda ? 32 : 1)) {
    device.lanes().Limit({.requests = options.max_queue});
  }

  ~GrpcServer() override {
    if (server_ == nullptr) return;
    server_->GetHealthCheckService()->Shutdown();
    server_->Shutdown(std::chrono::system_clock::now() + std::chrono::seconds(10));
  }

  absl::Status Listen(const std::string& address) {
    grpc::EnableDefaultHealthCheckService(true);
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
    grpc::ServerBuilder builder;
    int port = 0;
    builder.AddListeningPort(address, grpc::InsecureServerCredentials(), &port);
    builder.SetMaxReceiveMessageSize(-1);
    // Two servers on one port would each get some of the clients, and hold different tensors.
    builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
    // Threads beyond this many end when they are idle, and the next burst has to start new ones.
    builder.SetSyncServerOption(grpc::ServerBuilder::MAX_POLLERS, 64);
    for (const auto& service : services_) builder.RegisterService(service.get());
    server_ = builder.BuildAndStart();
    if (server_ == nullptr) {
      return absl::UnavailableError(absl::StrCat("cannot listen on ", Quoted(address),
                                                 ": it is in use, or not an address of this host"));
    }
    for (const auto& service : services_) {
      server_->GetHealthCheckService()->SetServingStatus(service->name(), true);
    }
    address_ = address.starts_with("unix:")
                   ? address
                   : absl::StrCat(address.substr(0, address.rfind(':') + 1), port);
    return absl::OkStatus();
  }

  const std::string& address() const override { return address_; }
  Registry& registry() { return runtime_.registry; }

 private:
  Runtime runtime_;
  std::atomic<int> streams_ = 0;
  const std::array<std::unique_ptr<RawService>, 2> services_ = {
      MakeTensorService(runtime_, streams_), MakeInferenceService(runtime_, streams_)};
  std::unique_ptr<grpc::Server> server_;
  std::string address_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Server>> Server::Start(
    Device& device, const ServerOptions& options,
    const std::map<std::string, v1::Program>& programs) {
  TD_RETURN_IF_ERROR(CheckAddress(options));
  auto server = std::make_unique<GrpcServer>(device, options);
  for (const auto& [name, program] : programs) {
    TD_RETURN_IF_ERROR(InContext(absl::StrCat("the program ", Quoted(name)),
                                 server->registry().Register(name, program)));
  }
  TD_RETURN_IF_ERROR(server->Listen(options.listen));
  return server;
}

}  // namespace tensord::server
