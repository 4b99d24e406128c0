// An input is a method's name, a newline, and the bytes of its request.
#include <fcntl.h>
#include <grpc/grpc.h>
#include <sys/mman.h>

#include <iostream>

#include <tbb/global_control.h>

#include "tensord/server/inference/service.h"
#include "tensord/server/rpc/service.h"

namespace tensord::server {
namespace {

void Require(const absl::Status& status) {
  if (status.ok()) return;
  std::cerr << status << "\n";
  std::abort();
}

// It has the shared region "r".
class FuzzedServer {
 public:
  FuzzedServer() {
    constexpr int kRegionBytes = 4096;
    const std::string key = absl::StrCat("/tensord-fuzz-region-", getpid());
    const FileDescriptor file(shm_open(key.c_str(), O_RDWR | O_CREAT | O_EXCL, 0600));
    Require(file.WriteAt(0, std::string(kRegionBytes, '\1')));
    v1::RegisterRegionRequest region;
    region.set_name("r");
    region.set_system_key(key);
    region.set_length(kRegionBytes);
    Require(runtime_.regions.Register(region));
    shm_unlink(key.c_str());
  }

  void Call(std::string_view name, std::string_view request) {
    // A key made up by the fuzzer could name another program's memory.
    if (name.ends_with("egisterRegion") || name.ends_with("egister")) return;
    for (const auto& service : services_) {
      for (const Method& method : service->methods()) {
        if (method.name == name) Converse(method, request);
      }
    }
    for (const auto& [stored, binding] : runtime_.store.List("")) {
      runtime_.store.Remove(stored).IgnoreError();
    }
    runtime_.store.RemoveExpired();
    for (const v1::ProgramInfo& program : runtime_.registry.List()) {
      Require(runtime_.registry.Unregister(program.name()));
    }
    if (device_->budget().used() != 0) Require(absl::InternalError("memory is still in use"));
  }

 private:
  static void Converse(const Method& method, std::string_view request) {
    const grpc::Slice slice(request.data(), request.size());
    const grpc::ByteBuffer bytes(&slice, 1);
    const absl::Time deadline = absl::Now() + absl::Milliseconds(200);
    Caller caller;
    caller.interrupt = [&deadline] {
      return absl::Now() < deadline ? absl::OkStatus() : DeadlinePassed();
    };
    const Method::Handler handler = method.handler;
    Turn first = {caller, &bytes};
    absl::Status status = handler(first);
    if (status.ok() && (method.kind == Method::kUpload || method.kind == Method::kDownload)) {
      Turn second = {caller};
      status = handler(second);
    }
    status.Update(first.job_status);
    if (absl::IsInternal(status) || absl::IsUnknown(status)) Require(status);
  }

  const google::protobuf::LogSilencer quiet_;
  const tbb::global_control one_thread_{tbb::global_control::max_allowed_parallelism, 1};
  const std::unique_ptr<Device> device_ = OpenCpuDevice(8 << 20);
  Runtime runtime_{*device_, true, 8};
  Metrics metrics_{runtime_};
  const std::array<std::unique_ptr<Service>, 2> services_ = {
      MakeTensorService(runtime_, metrics_), MakeInferenceService(runtime_, metrics_)};
};

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static auto* const server = (grpc_init(), new FuzzedServer);
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  if (const size_t end = input.find('\n'); end != std::string_view::npos) {
    server->Call(input.substr(0, end), input.substr(end + 1));
  }
  return 0;
}

}  // namespace tensord::server
