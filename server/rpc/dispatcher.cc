#include "tensord/server/rpc/dispatcher.h"

#include <grpcpp/server_context.h>
#include <grpcpp/support/async_stream.h>

#include "tensord/kernels/device_loss.h"
#include "tensord/proto/metadata.h"
#include "tensord/server/monitor/log.h"

namespace tensord::server {
namespace {

absl::Status ClientCancelled() { return absl::CancelledError("the client cancelled"); }

grpc::Status ToGrpc(const absl::Status& status) {
  return {static_cast<grpc::StatusCode>(status.code()), MessageOf(status)};
}

}  // namespace

// Counts something, until it is reset or destroyed.
struct CountOut {
  void operator()(std::atomic<int>* count) const { --*count; }
};
using Counted = std::unique_ptr<std::atomic<int>, CountOut>;

static Counted CountIn(std::atomic<int>& count) {
  ++count;
  return Counted(&count);
}

// To gRPC every method is a two-way stream, which on the wire is no different.
class Dispatcher::Registered final : public grpc::Service {
 public:
  using grpc::Service::RequestAsyncBidiStreaming;

  void Add(int index, const std::string& path) {
    using grpc::internal::RpcMethod;
    AddMethod(
        new grpc::internal::RpcServiceMethod(path.c_str(), RpcMethod::BIDI_STREAMING, nullptr));
    MarkMethodAsync(index);
  }
};

struct Dispatcher::Route {
  Registered& service;
  int index;
  const Method& method;
  std::string path;
  Metrics::Recorder record;
};

// It has one operation under way at a time, and deletes itself once gRPC has done with it.
class Dispatcher::Call final : private Event {
 public:
  Call(Dispatcher& dispatcher, const Route& route)
      : alive_(CountIn(dispatcher.calls_)), dispatcher_(dispatcher), route_(route) {
    context_.AsyncNotifyWhenDone(static_cast<Event*>(&done_));
    grpc::ServerCompletionQueue* queue = dispatcher.queue_.get();
    route.service.RequestAsyncBidiStreaming(route.index, &context_, &stream_, queue, queue,
                                            Then(&Call::Begin));
  }

  // From any thread, which holds the dispatcher's mutex.
  void EndIfIdle() {
    if (!idle_.exchange(false)) return;
    ++references_;
    stream_.Finish({grpc::UNAVAILABLE, "the server is stopping"}, static_cast<Event*>(&ended_));
  }

 private:
  using Clock = std::chrono::steady_clock;

  struct Done final : Event {
    explicit Done(Call& owner) : call(owner) {}
    void Happened(bool /*ok*/) override {
      call.over_ = true;
      call.Release();
    }
    Call& call;
  };

  // The tag for the next operation. After starting that, the caller must not touch the call.
  Event* Then(void (Call::*next)(bool)) {
    next_ = next;
    return this;
  }
  void Happened(bool ok) override { (this->*next_)(ok); }

  void Release() {
    if (--references_ == 0) delete this;
  }

  std::optional<absl::string_view> Header(const char* key) const {
    const auto found = context_.client_metadata().find(key);
    if (found == context_.client_metadata().end()) return std::nullopt;
    return absl::string_view(found->second.data(), found->second.size());
  }

  void Begin(bool ok) {
    if (!ok) return delete this;  // The server is shut down.
    new Call(dispatcher_, route_);
    start_ = Clock::now();
    caller_ = {.interrupt = [this] { return CheckInterrupt(); },
               .stateless = Header(kStatelessKey).has_value(),
               .ends_stream_on_error = Header("triton_grpc_error") == "true"};
    if (const absl::Status admitted = Admit(); !admitted.ok()) return Finish(admitted);
    context_.AddTrailingMetadata(kBootIdKey, dispatcher_.options_.boot_id);
    handler_ = route_.method.handler;
    if (kind() == Method::kUnary) request_ = CountIn(dispatcher_.requests_);
    if (kind() == Method::kStream) {
      const std::lock_guard lock(dispatcher_.mutex_);
      dispatcher_.two_way_.insert(this);
    }
    Read(true);
  }

  absl::Status Admit() {
    const Options& options = dispatcher_.options_;
    const bool health = route_.method.access == Method::kHealth;
    if (!health) {
      if (options.only_health_in_the_clear &&
          context_.auth_context()->FindPropertyValues(GRPC_TRANSPORT_SECURITY_TYPE_PROPERTY_NAME) !=
              std::vector<grpc::string_ref>{GRPC_SSL_TRANSPORT_SECURITY_TYPE}) {
        return absl::UnauthenticatedError("this address answers only health checks");
      }
      if (options.token) TD_RETURN_IF_ERROR(options.token->Check(Header(kAuthorizationKey)));
      if (caller_.stateless && route_.method.access == Method::kChanges) return RefuseStateless();
    }
    const int64_t open = dispatcher_.calls_ - std::ssize(dispatcher_.routes_);
    if (open > kMaxCalls + (health ? kSpareForHealth : 0)) {
      return absl::ResourceExhaustedError(
          absl::StrCat("at most ", kMaxCalls, " calls can be open"));
    }
    if (kind() == Method::kUnary) return absl::OkStatus();
    stream_count_ = CountIn(health ? dispatcher_.watches_ : dispatcher_.streams_);
    const int most = health ? kMaxWatches : kMaxStreams;
    if (*stream_count_ <= most) return absl::OkStatus();
    return absl::ResourceExhaustedError(absl::StrCat("at most ", most, " streams can be open"));
  }

  absl::Status CheckInterrupt() const {
    if (std::chrono::system_clock::now() >= context_.deadline()) return DeadlinePassed();
    return over_ ? ClientCancelled() : absl::OkStatus();
  }

  void Read(bool written) {
    if (!written) return Finish(ClientCancelled());
    idle_ = kind() == Method::kStream;
    stream_.Read(&received_, Then(&Call::Take));
  }

  void Take(bool got_message) {
    if (kind() == Method::kStream) {
      if (!idle_.exchange(false)) return Close(true);  // By EndIfIdle().
      start_ = Clock::now();
    }
    if (got_message) {
      grpc::ByteBuffer message;  // It is freed only once the answer is on its way.
      message.Swap(&received_);
      return RunTurn(&message);
    }
    if (grpc_call_failed_before_recv_message(context_.c_call()) != 0) {
      return Finish(ClientCancelled());
    }
    if (kind() == Method::kUpload) return RunTurn(nullptr);
    Finish(kind() == Method::kStream ? absl::OkStatus() : Invalid("expected a request, got none"));
  }

  void Continue(bool written) { written ? RunTurn(nullptr) : Finish(ClientCancelled()); }

  void RunTurn(const grpc::ByteBuffer* received) {
    Turn turn = {caller_, received};
    const absl::Status status = Handle(turn);
    if (!status.ok()) return Finish(status);
    if (kind() == Method::kStream) {
      Record(turn.job_status);
      return stream_.Write(turn.sent, Then(&Call::Read));
    }
    if (!turn.sent.Valid()) return kind() == Method::kUpload ? Read(true) : Finish(status);
    if (kind() == Method::kDownload) return stream_.Write(turn.sent, Then(&Call::Continue));
    Leave(status);
    stream_.WriteAndFinish(turn.sent, {}, grpc::Status::OK, Then(&Call::Close));
  }

  absl::Status Handle(Turn& turn) {
    const bool health = route_.method.access == Method::kHealth;
    if (!health) {
      TD_RETURN_IF_ERROR(kernels::DeviceHealth());
      ++dispatcher_.turns_;
    }
    // A watch lasts long and takes no time.
    if (request_ == nullptr && !health) request_ = CountIn(dispatcher_.requests_);
    absl::Status status;
    dispatcher_.pollers_->Work(dispatcher_.requests_ - (request_ != nullptr ? 1 : 0), [&] {
      try {
        status = handler_(turn);
      } catch (const std::bad_alloc&) {
        status = absl::ResourceExhaustedError("the host is out of memory");
      }
    });
    request_.reset();
    return status;
  }

  void Finish(const absl::Status& status) {
    Leave(status);
    stream_.Finish(ToGrpc(status), Then(&Call::Close));
  }

  // What the call holds is free before the client hears of its end.
  void Leave(const absl::Status& status) {
    handler_ = nullptr;
    request_.reset();
    stream_count_.reset();
    if (kind() != Method::kStream || !status.ok()) Record(status);
  }

  void Close(bool /*ok*/) {
    if (kind() == Method::kStream) {
      const std::lock_guard lock(dispatcher_.mutex_);
      dispatcher_.two_way_.erase(this);
    }
    Release();
  }

  void Record(const absl::Status& status) {
    const auto time = Clock::now() - start_;
    route_.record(status.code(), time);
    const bool our_fault = absl::IsInternal(status) || absl::IsUnknown(status);
    const Severity severity = our_fault ? Severity::kError : Severity::kDebug;
    if (!Logs(severity)) return;
    Log(severity,
        absl::StrCat(route_.method.name, " from ", context_.peer(), ": ", status.ToString()),
        {{"method", route_.method.name},
         {"peer", context_.peer()},
         {"code", absl::StatusCodeToString(status.code())},
         {"microseconds", std::chrono::duration_cast<std::chrono::microseconds>(time).count()}});
  }

  Method::Kind kind() const { return route_.method.kind; }

  const Counted alive_;
  Dispatcher& dispatcher_;
  const Route& route_;
  grpc::ServerContext context_;
  grpc::ServerAsyncReaderWriter<grpc::ByteBuffer, grpc::ByteBuffer> stream_{&context_};
  void (Call::*next_)(bool) = nullptr;
  Done done_{*this};
  Done ended_{*this};
  std::atomic<int> references_ = 2;  // The operations', and done_.
  std::atomic<bool> over_ = false;
  std::atomic<bool> idle_ = false;

  Clock::time_point start_;
  Caller caller_;
  Method::Handler handler_;
  grpc::ByteBuffer received_;
  Counted request_;
  Counted stream_count_;
};

Dispatcher::Dispatcher(grpc::ServerBuilder& builder,
                       std::span<const std::unique_ptr<Service>> services, Metrics& metrics,
                       Options options)
    : options_(std::move(options)), queue_(builder.AddCompletionQueue()) {
  for (const std::unique_ptr<Service>& service : services) {
    Registered& registered = registered_.emplace_back();
    for (int index = 0; const Method& method : service->methods()) {
      routes_.push_back({registered, index, method,
                         absl::StrCat("/", service->name(), "/", method.name),
                         metrics.RecorderFor(method.name)});
      registered.Add(index++, routes_.back().path);
    }
    builder.RegisterService(&registered);
  }
}

Dispatcher::~Dispatcher() = default;

void Dispatcher::Start() {
  pollers_.emplace(*queue_, options_.spin, options_.max_threads);
  for (const Route& route : routes_) new Call(*this, route);
}

void Dispatcher::EndIdleStreams() {
  const std::lock_guard lock(mutex_);
  for (Call* call : two_way_) call->EndIfIdle();
}

void Dispatcher::Stop() {
  while (calls_ > 0) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  pollers_.reset();
}

}  // namespace tensord::server
