// An input is a method's name, a newline, and the bytes of its request.
#include <fcntl.h>
#include <grpc/grpc.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include <iostream>

#include <tbb/global_control.h>

#include "tensord/server/api/inference/service.h"
#include "tensord/server/api/service.h"
#include "tensord/server/grpc/grpc_turn.h"
#include "tensord/server/grpc/reflection.h"

namespace tensord::server {
namespace {

// For tensors, and again for the rest of a request.
constexpr int64_t kMemoryLimit = 8 << 20;
constexpr std::string_view kGzipMagic = "\x1F\x8B";

int64_t PeakResidentBytes() {
  rusage usage = {};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss << 10;
}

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
    RemoveStored();
    runtime_.store.RemoveExpired();
    for (const auto& program : runtime_.registry.List()) {
      Require(runtime_.registry.Unregister(program->name()));
    }
    if (device_->budget().used() + runtime_.request_memory.used() != 0)
      Require(absl::InternalError("memory is still in use"));
  }

 private:
  void RemoveStored() {
    const Bindings stored = runtime_.store.List("").value();
    for (const auto& [name, binding] : stored) runtime_.store.Remove(name).IgnoreError();
  }

  void Converse(const Method& method, std::string_view request) {
    const grpc::Slice slice(request.data(), request.size());
    const Received bytes = {{&slice, 1}, request.starts_with(kGzipMagic)};
    const absl::Time deadline = absl::Now() + absl::Milliseconds(200);
    engine::Charge charge(&runtime_.request_memory);
    Caller caller = {.origin = {.charge = &charge}};
    caller.interrupt = [&deadline] {
      return absl::Now() < deadline ? absl::OkStatus() : DeadlinePassed();
    };
    const Method::Handler handler = method.handler;
    GrpcTurn first(caller, &bytes);
    absl::Status status = handler(first);
    if (status.ok() && (method.kind == Method::kUpload || method.kind == Method::kDownload)) {
      GrpcTurn second(caller);
      status = handler(second);
    }
    status.Update(first.job_status);
    if (absl::IsInternal(status) || absl::IsUnknown(status)) Require(status);
  }

  const google::protobuf::LogSilencer quiet_;
  const tbb::global_control one_thread_{tbb::global_control::max_allowed_parallelism, 1};
  const std::unique_ptr<engine::Device> device_ = engine::OpenCpuDevice(kMemoryLimit);
  Runtime runtime_{*device_, true, 8, kMemoryLimit};
  Metrics metrics_{runtime_};
  const std::array<std::unique_ptr<Service>, 3> services_ = {
      MakeTensorService(runtime_, metrics_), MakeInferenceService(runtime_, metrics_),
      MakeReflectionService({})};
};

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static auto* const server = (grpc_init(), new FuzzedServer);
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  if (const size_t end = input.find('\n'); end != std::string_view::npos) {
    const int64_t peak = PeakResidentBytes();
    server->Call(input.substr(0, end), input.substr(end + 1));
    // Both limits, and as much again for the allocator and for code that runs for the first time.
    if (PeakResidentBytes() - peak > 4 * kMemoryLimit) {
      Require(absl::InternalError("the request took memory outside the limits"));
    }
  }
  return 0;
}

}  // namespace tensord::server
