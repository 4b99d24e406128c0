#include "tensord/server/server.h"

#include <grpcpp/grpcpp.h>
#include <grpcpp/resource_quota.h>

#include "tensord/core/host.h"
#include "tensord/core/version.h"
#include "tensord/server/api/inference/service.h"
#include "tensord/server/api/service.h"
#include "tensord/server/grpc/credentials.h"
#include "tensord/server/grpc/dispatcher.h"
#include "tensord/server/grpc/health.h"
#include "tensord/server/grpc/reflection.h"
#include "tensord/server/http/http_server.h"
#include "tensord/server/models/nvjpeg_decoder.h"
#include "tensord/server/monitor/model_log.h"
#include "tensord/server/net/address.h"
#include "tensord/server/net/listener.h"
#include "tensord/server/state/state_dir.h"
#include "tensord/server/state/trimmer.h"

namespace tensord::server {
namespace {

bool OnGpu(engine::Device& device) { return device.lanes().backend() == kernels::Backend::kCuda; }

int MaxBatch(engine::Device& device, const ServerOptions& options) {
  return options.max_batch.value_or(OnGpu(device) ? 32 : 1);
}

int64_t MessageMemoryLimit(const ServerOptions& options) {
  return options.message_memory_limit.value_or(HostMemoryBytes() / 4);
}

void TuneTransport(const ServerOptions& options, grpc::ServerBuilder& builder) {
  builder.SetMaxReceiveMessageSize(-1);
  builder.SetResourceQuota(grpc::ResourceQuota().Resize(MessageMemoryLimit(options)));
  builder.AddChannelArgument(GRPC_ARG_ENABLE_CHANNELZ, 0);
  // So that an upload whose host has vanished lets go of its memory.
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, 60'000);
  if (options.max_connection_age < absl::Milliseconds(INT_MAX)) {
    builder.AddChannelArgument(
        GRPC_ARG_MAX_CONNECTION_AGE_MS,
        static_cast<int>(absl::ToInt64Milliseconds(options.max_connection_age)));
  }
}

class RunningServer final : public Server {
 public:
  RunningServer(engine::Device& device, const ServerOptions& options)
      : options_(options),
        runtime_(device, options.allow_shared_memory, MaxBatch(device, options),
                 options.request_memory_limit.value_or(MessageMemoryLimit(options)), options.ttl) {
    device.lanes().queue().Limit({.requests = options.max_queue});
    runtime_.cameras.Limit(options.cameras);
    services_.push_back(MakeTensorService(runtime_, metrics_));
    services_.push_back(MakeInferenceService(runtime_, metrics_));
    services_.push_back(MakeHealthService(runtime_, {services_[0]->name(), services_[1]->name()}));
    services_.push_back(
        MakeReflectionService({services_[0]->name(), services_[1]->name(), services_[2]->name()}));
  }

  ~RunningServer() override {
    if (server_ == nullptr) return;
    runtime_.stopping = true;
    listeners_.clear();
    dispatcher_->Drain();
    if (http_ != nullptr) http_->BeginDrain();
    const absl::Time deadline = absl::Now() + options_.drain_timeout;
    server_->Shutdown(absl::ToChronoTime(deadline));
    if (http_ != nullptr) http_->AwaitRequests(deadline);
    trimmer_ = {};
    http_.reset();
    dispatcher_->Stop();
  }

  absl::Status Open(const std::map<std::string, v1::Program>& programs) {
    TD_ASSIGN_OR_RETURN(const Reach reach, InContext("listen", CheckReach(options_.listen)));
    if (!options_.http_listen.empty()) {
      TD_ASSIGN_OR_RETURN(http_reach_, InContext("http-listen", CheckReach(options_.http_listen)));
    }
    const bool remote = reach == Reach::kOtherHosts || http_reach_ == Reach::kOtherHosts;
    TD_ASSIGN_OR_RETURN(const auto credentials, InContext("TLS", ReadCredentials(options_.tls)));
    TD_RETURN_IF_ERROR(OpenAdmission());
    for (const auto& [name, program] : programs) {
      TD_RETURN_IF_ERROR(InContext(absl::StrCat("the program ", Quoted(name)),
                                   runtime_.registry.Register(name, program)));
    }
    TD_ASSIGN_OR_RETURN(const auto damage, InContext("state-dir", LoadState()));
    const absl::Status gpu_decoder = OpenGpuDecoder();
    if (options_.jpeg_decoder != "auto") TD_RETURN_IF_ERROR(InContext("jpeg-decoder", gpu_decoder));
    ModelOptions models = options_.models;
    models.runtime.max_batch = MaxBatch(runtime_.device, options_);
    TD_RETURN_IF_ERROR(runtime_.models.Open(std::move(models)));
    if (const auto model = runtime_.models.Get(options_.deepstack_model);
        !options_.deepstack_model.empty() && absl::IsNotFound(model.status())) {
      return InContext("deepstack-model", model.status());
    }
    TD_RETURN_IF_ERROR(InContext("metrics-listen", ExposeMetrics()));
    TD_RETURN_IF_ERROR(Listen(credentials));

    Greet();
    if (const absl::Status& cause = runtime_.device.why_no_gpu; !cause.ok()) {
      Log(absl::IsNotFound(cause) ? Severity::kInfo : Severity::kWarning,
          absl::StrCat("serving on the CPU, since no GPU can be used: ", cause.message()));
    }
    if (remote && !options_.token_file.empty() && options_.tls.certificate.empty()) {
      Log(Severity::kWarning, "without --tls-cert, the token crosses the network unencrypted");
    }
    for (const absl::Status& status : damage) {
      Log(Severity::kError,
          absl::StrCat("a state file is damaged, and is set aside: ", status.message()));
    }
    if (OnGpu(runtime_.device) && !runtime_.models.List().empty()) {
      Log(gpu_decoder.ok() ? Severity::kInfo : Severity::kWarning,
          absl::StrCat("decoding JPEG files with ", runtime_.photo_decoder().name(),
                       gpu_decoder.ok() ? "" : ", since ", gpu_decoder.message()));
    }
    LogModels(runtime_.models);
    return absl::OkStatus();
  }

  const std::string& address() const override { return address_; }
  void FailReadiness() override { runtime_.stopping = true; }

  void ReloadModels() override {
    const absl::Status status = runtime_.models.Reload();
    if (status.ok()) return LogModels(runtime_.models);
    Log(Severity::kError, absl::StrCat("the models were not reloaded: ", status.message()));
  }

 private:
  bool authenticates() const {
    return !options_.token_file.empty() || !options_.tls.client_ca.empty();
  }

  absl::StatusOr<Reach> CheckReach(const std::string& address) const {
    TD_ASSIGN_OR_RETURN(const Reach reach, CheckAddress(address));
    if (reach == Reach::kThisHost || authenticates() || options_.allow_unauthenticated)
      return reach;
    return Invalid("expected a loopback address, got ", Quoted(address),
                   "; give --token-file or --tls-client-ca, or let --allow-unauthenticated serve "
                   "everyone who can reach it");
  }

  Dispatcher::Options DispatchOptions() const {
    // On the CPU back end, or with few cores, spinning would take cores from the computation.
    const bool spins = OnGpu(runtime_.device) && HostCores() >= 4;
    return {.boot_id = runtime_.boot_id,
            .spin = absl::ToChronoNanoseconds(
                options_.spin.value_or(absl::Microseconds(spins ? 1000 : 0))),
            .stall_timeout = absl::ToChronoNanoseconds(options_.stall_timeout),
            // A request holds a thread while it waits for a lane, the disk or a camera's earlier
            // frame. This sum covers all the requests that can wait at once.
            .max_threads = static_cast<size_t>(2 * options_.max_queue + Store::kMaxWaitingChanges +
                                               Admission::kLimits[Admission::kTransfers].total +
                                               CameraLines::kMaxRequests + 4 * HostCores() + 64)};
  }

  absl::Status OpenAdmission() {
    Admission::Options rules = {
        .only_health_in_the_clear = !options_.health_listen.empty(),
        .counter_for = [this](const std::string& method) { return metrics_.RecorderFor(method); }};
    if (!options_.token_file.empty()) {
      TD_ASSIGN_OR_RETURN(rules.token, InContext("token-file", Token::Read(options_.token_file)));
    }
    if (!options_.health_listen.empty()) {
      TD_RETURN_IF_ERROR(InContext("health-listen", CheckAddress(options_.health_listen).status()));
      if (options_.tls.certificate.empty()) {
        return Invalid(
            "health-listen: expected --tls-cert too; without it, --listen serves probes");
      }
    }
    admission_.emplace(runtime_.request_memory, std::move(rules));
    return absl::OkStatus();
  }

  absl::Status OpenGpuDecoder() {
    const std::string& choice = options_.jpeg_decoder;
    // The hardware decoder is slow to open, and a GPU has room for only so many, so a server that
    // cannot have models leaves it to others.
    const bool may_have_models =
        !options_.models.models.empty() || !options_.models.repository.empty();
    if (choice == "libjpeg-turbo" || (choice == "auto" && !may_have_models))
      return absl::OkStatus();
    if constexpr (kernels::kCudaBuilt) {
      if (OnGpu(runtime_.device)) {
        TD_ASSIGN_OR_RETURN(runtime_.gpu_decoder,
                            OpenNvjpegDecoder(runtime_.device, runtime_.host_decoder,
                                              runtime_.request_memory, choice != "nvjpeg-hybrid"));
        return absl::OkStatus();
      }
    }
    return Invalid("expected libjpeg-turbo on the CPU, got ", Quoted(choice));
  }

  absl::StatusOr<std::vector<absl::Status>> LoadState() {
    if (options_.state_dir.empty()) return std::vector<absl::Status>();
    TD_ASSIGN_OR_RETURN(auto folder, StateDir::Open(runtime_.device, options_.state_dir));
    TD_ASSIGN_OR_RETURN(StateDir::Loaded loaded, folder->Load());
    runtime_.store.Attach(std::move(folder), std::move(loaded.bindings));
    runtime_.damaged_state_files = std::ssize(loaded.damage);
    return std::move(loaded.damage);
  }

  absl::Status ExposeMetrics() {
    if (options_.metrics_listen.empty()) return absl::OkStatus();
    TD_ASSIGN_OR_RETURN(const HostAndPort wanted, ParseHostAndPort(options_.metrics_listen));
    TD_ASSIGN_OR_RETURN(const int port,
                        InContext("cannot listen on " + Quoted(options_.metrics_listen),
                                  metrics_.Expose(wanted.host, wanted.port)));
    metrics_address_ = WithPort(options_.metrics_listen, port);
    return absl::OkStatus();
  }

  absl::Status Listen(const std::shared_ptr<grpc::ServerCredentials>& credentials) {
    grpc::ServerBuilder builder;
    TuneTransport(options_, builder);
    TD_ASSIGN_OR_RETURN(
        listeners_.emplace_back(),
        Listener::Open(options_.listen, private_api::Acceptor(builder, credentials)));
    address_ = listeners_.back()->address();
    if (!options_.health_listen.empty()) {
      TD_ASSIGN_OR_RETURN(
          listeners_.emplace_back(),
          Listener::Open(options_.health_listen,
                         private_api::Acceptor(builder, grpc::InsecureServerCredentials())));
      health_address_ = listeners_.back()->address();
    }
    if (!options_.http_listen.empty())
      TD_RETURN_IF_ERROR(InContext("http-listen", ListenForHttp()));
    dispatcher_.emplace(builder, services_, *admission_, DispatchOptions());
    server_ = builder.BuildAndStart();
    if (server_ == nullptr) return absl::InternalError("gRPC did not start; the log may say why");
    dispatcher_->Start();
    for (const auto& listener : listeners_) listener->Start();
    trimmer_ = StartTrimmer(
        [this] { return dispatcher_->turns() + (http_ != nullptr ? http_->turns() : 0); },
        HostMemoryAllowed());
    return absl::OkStatus();
  }

  absl::Status ListenForHttp() {
    const Dispatcher::Options dispatch = DispatchOptions();
    const HttpServer::Options options = {.tls = options_.tls,
                                         .needs_loopback_host = http_reach_ == Reach::kThisHost &&
                                                                !UnixPathOf(options_.http_listen) &&
                                                                !authenticates() &&
                                                                !options_.allow_unauthenticated,
                                         .stall_timeout = dispatch.stall_timeout,
                                         .max_threads = dispatch.max_threads,
                                         .deepstack_model = options_.deepstack_model};
    TD_ASSIGN_OR_RETURN(
        http_, HttpServer::Start(services_, *admission_, runtime_.request_memory, options));
    TD_ASSIGN_OR_RETURN(
        listeners_.emplace_back(),
        Listener::Open(options_.http_listen,
                       [this](int /*listening*/, int connection) { http_->Adopt(connection); }));
    http_address_ = listeners_.back()->address();
    return absl::OkStatus();
  }

  // What the limits allow beyond the tensors that are loaded already.
  int64_t HostMemoryAllowed() const {
    const engine::Budget& tensors = runtime_.device.budget();
    return MessageMemoryLimit(options_) + runtime_.request_memory.limit() +
           (OnGpu(runtime_.device) ? 0 : tensors.limit() - tensors.used());
  }

  void Greet() const {
    engine::Device& device = runtime_.device;
    std::string text =
        absl::StrCat("tensord ", kVersion, " on ", device.backend(), " (", device.name(),
                     "), memory limit ", BytesText(device.budget().limit()));
    std::vector<LogField> fields = {{"version", kVersion},
                                    {"backend", device.backend()},
                                    {"boot_id", runtime_.boot_id},
                                    {"address", address_}};
    for (const auto& [what, at] : {std::pair{"health", health_address_},
                                   {"metrics", metrics_address_},
                                   {"http", http_address_}}) {
      if (at.empty()) continue;
      absl::StrAppend(&text, ", ", what, " at ", at);
      fields.push_back({what, at});
    }
    Log(Severity::kInfo, absl::StrCat(text, ", listening on ", address_), fields);
  }

  const ServerOptions options_;
  Runtime runtime_;
  Metrics metrics_{runtime_};
  std::vector<std::unique_ptr<Service>> services_;
  std::optional<Admission> admission_;
  std::optional<Dispatcher> dispatcher_;
  std::unique_ptr<grpc::Server> server_;
  std::unique_ptr<HttpServer> http_;
  std::vector<std::unique_ptr<Listener>> listeners_;
  std::string address_;
  std::jthread trimmer_;
  std::string health_address_;
  std::string metrics_address_;
  std::string http_address_;
  Reach http_reach_ = Reach::kThisHost;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Server>> Server::Start(
    engine::Device& device, const ServerOptions& options,
    const std::map<std::string, v1::Program>& programs) {
  auto server = std::make_unique<RunningServer>(device, options);
  TD_RETURN_IF_ERROR(server->Open(programs));
  return server;
}

}  // namespace tensord::server
