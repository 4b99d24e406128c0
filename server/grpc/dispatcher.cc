#include "tensord/server/grpc/dispatcher.h"

#include <grpc/grpc_security.h>

#include <absl/strings/match.h>
#include <absl/time/time.h>
#include <grpcpp/alarm.h>
#include <grpcpp/server_context.h>
#include <grpcpp/support/async_stream.h>

#include "tensord/kernels/device_loss.h"
#include "tensord/proto/metadata.h"
#include "tensord/server/api/limits.h"
#include "tensord/server/grpc/grpc_turn.h"
#include "tensord/server/state/periodic.h"

namespace tensord::server {
namespace {

constexpr std::chrono::milliseconds kSweepPeriod{100};
// gRPC shows no progress within a message, and a request may be long, so it gets this many stall
// timeouts to arrive.
constexpr int kTimeoutsPerRequest = 10;

absl::Status ClientCancelled() { return absl::CancelledError("the client cancelled"); }

grpc::Status ToGrpc(const absl::Status& status) {
  return {static_cast<grpc::StatusCode>(status.code()), MessageOf(status)};
}

}  // namespace

// A Counted adds one to a counter until it is reset or destroyed.
struct CountOut {
  void operator()(std::atomic<int>* count) const { --*count; }
};
using Counted = std::unique_ptr<std::atomic<int>, CountOut>;

static Counted CountIn(std::atomic<int>& count) {
  ++count;
  return Counted(&count);
}

struct Dispatcher::Route {
  private_api::RawService& service;
  int index;
  const Method& method;
  std::string path;
  Admission::Recorder record;
};

// It has one operation under way at a time, and deletes itself once gRPC has done with it.
class Dispatcher::Call final : private Event {
 public:
  using Clock = std::chrono::steady_clock;

  Call(Dispatcher& dispatcher, const Route& route)
      : alive_(CountIn(dispatcher.calls_)), dispatcher_(dispatcher), route_(route) {
    context_.AsyncNotifyWhenDone(static_cast<Event*>(&done_));
    grpc::ServerCompletionQueue* queue = dispatcher.queue_.get();
    route.service.RequestAsyncBidiStreaming(route.index, &context_, &stream_, queue, queue,
                                            Then(&Call::Begin));
  }

  // Called by the sweeper, with the dispatcher's mutex held. A stream may stay idle indefinitely,
  // unless `crowded` says that its pool is full.
  void EndIfOverdue(Clock::time_point now, bool crowded) {
    State state = state_;
    if (state != State::kReading && state != State::kWriting) return;
    const bool on_stream = kind() == Method::kStream;
    const bool stopping = dispatcher_.draining_ && on_stream && state == State::kReading;
    if (!stopping && (now < overdue_.load() || (holds_little_ && !crowded))) return;
    if (state == State::kWriting) return context_.TryCancel();  // No status could get through.
    const State ending =
        stopping ? State::kStopping : (on_stream ? State::kEvicted : State::kStalled);
    if (!state_.compare_exchange_strong(state, ending)) return;
    ++references_;
    stream_.Finish(ToGrpc(ErrorFor(ending)), static_cast<Event*>(&ended_));
  }

  Admission::Pool pool() const { return Admission::PoolOf(route_.method); }

 private:
  enum class State {
    kWorking,
    kReading,
    kWriting,
    // The sweeper has ended the call while it was reading.
    kStopping,
    kEvicted,
    kStalled,
  };

  struct Done final : Event {
    explicit Done(Call& owner) : call(owner) {}
    void Happened(bool /*ok*/) override {
      call.over_ = true;
      call.Release();
    }
    Call& call;
  };

  // Returns the tag for the next operation, whose completion calls `next`. Once the operation has
  // started, another thread may run or delete this Call, so do not touch it.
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
    caller_ = {
        .interrupt = [this] { return CheckInterrupt(); },
        .origin = {.connection = private_api::ConnectionOf(context_),
                   .stateless = Header(kStatelessKey).has_value()},
        .ends_stream_on_error = Header("triton_grpc_error") == "true",
        .reads_raw_rows = absl::StrContains(Header("user-agent").value_or(""), kRawRowsAgent)};
    if (const absl::Status admitted = Admit(); !admitted.ok()) return Finish(admitted);
    caller_.origin.charge = &charge_.emplace(&pass_.memory());
    context_.AddTrailingMetadata(kBootIdKey, dispatcher_.options_.boot_id);
    handler_ = route_.method.handler;
    if (kind() == Method::kUnary) request_ = CountIn(dispatcher_.requests_);
    {
      const MutexLock lock(dispatcher_.mutex_);
      dispatcher_.admitted_.insert(this);
    }
    Read(true);
  }

  absl::Status Admit() {
    const auto is_encrypted = [this] {
      return context_.auth_context()->FindPropertyValues(
                 GRPC_TRANSPORT_SECURITY_TYPE_PROPERTY_NAME) ==
             std::vector<grpc::string_ref>{GRPC_SSL_TRANSPORT_SECURITY_TYPE};
    };
    return dispatcher_.admission_.Admit(
        {route_.method, caller_.origin, Header(kAuthorizationKey), is_encrypted}, pass_);
  }

  absl::Status CheckInterrupt() const {
    if (std::chrono::system_clock::now() >= context_.deadline()) return DeadlinePassed();
    return over_ ? ClientCancelled() : absl::OkStatus();
  }

  absl::Status ErrorFor(State ending) const {
    if (ending == State::kStopping) return absl::UnavailableError("the server is stopping");
    const auto text = [](Clock::duration time) {
      return absl::FormatDuration(absl::FromChrono(time));
    };
    if (ending == State::kEvicted) {
      return absl::UnavailableError(absl::StrCat("the stream was idle for ", text(stall_timeout()),
                                                 " while all places for streams were taken"));
    }
    return absl::DeadlineExceededError(
        kind() == Method::kUpload
            ? absl::StrCat("the upload stalled: under ", BytesText(kLeastProgress), " came in ",
                           text(stall_timeout()), " (--stall-timeout)")
            : absl::StrCat("the request did not arrive within ",
                           text(kTimeoutsPerRequest * stall_timeout()), ", which is ",
                           kTimeoutsPerRequest, " times --stall-timeout"));
  }

  // Sets the deadline for the next operation, whose progress depends on the client.
  void AwaitClient(State state, Clock::duration patience, bool holds_little) {
    overdue_ = Clock::now() + patience;
    holds_little_ = holds_little;
    state_ = state;
  }

  void Read(bool written) {
    if (!written) return Finish(ClientCancelled());
    charge_->Resize(0);
    const bool whole_request = kind() == Method::kUnary || kind() == Method::kDownload;
    AwaitClient(State::kReading,
                stall_timeout() * (whole_request ? kTimeoutsPerRequest : 1) - stalled_,
                kind() == Method::kStream);
    stream_.Read(&received_, Then(&Call::Take));
  }

  void Take(bool got_message) {
    if (State state = State::kReading; !state_.compare_exchange_strong(state, State::kWorking)) {
      Leave(ErrorFor(state));
      return Close(true);
    }
    if (kind() == Method::kStream) start_ = Clock::now();
    if (got_message) {
      Received message = {.compressed = received_.compressed};
      message.bytes.Swap(&received_.bytes);  // It is freed only once the answer is on its way.
      if (kind() == Method::kUpload) NoteProgress(static_cast<int64_t>(message.bytes.Length()));
      return GiveTurn(&message);
    }
    if (private_api::FailedBeforeMessage(context_)) {
      return Finish(ClientCancelled());
    }
    if (kind() == Method::kUpload) return GiveTurn(nullptr);
    Finish(kind() == Method::kStream ? absl::OkStatus() : Invalid("expected a request, got none"));
  }

  // Adds up the time spent waiting for an upload's messages until kLeastProgress bytes have
  // arrived, so that a slow trickle also counts as stalled.
  void NoteProgress(int64_t bytes) {
    stalled_ = stall_timeout() - (overdue_.load() - Clock::now());
    progress_ += bytes;
    if (progress_ < kLeastProgress) return;
    progress_ = 0;
    stalled_ = {};
  }

  void Continue(bool written) {
    state_ = State::kWorking;
    charge_->Resize(0);
    written ? GiveTurn(nullptr) : Finish(ClientCancelled());
  }

  void GiveTurn(const Received* received) {
    GrpcTurn turn(caller_, received);
    const absl::Status status = Handle(turn);
    if (!status.ok()) return Finish(status);
    if (turn.pause) {
      if (!alarm_) alarm_.emplace();
      return alarm_->Set(dispatcher_.queue_.get(), std::chrono::system_clock::now() + kSweepPeriod,
                         Then(&Call::Continue));
    }
    if (!turn.sent.Valid()) return kind() == Method::kUpload ? Read(true) : Finish(status);

    // The response is serialized without copying its long fields, but its short fields are now in
    // memory twice.
    const auto bytes = static_cast<int64_t>(turn.sent.Length());
    charge_->Resize(std::clamp(charge_->bytes(), bytes, 2 * bytes));
    AwaitClient(State::kWriting, stall_timeout() + bytes * kTimePerByte,
                kind() == Method::kStream && bytes < kLeastProgress);
    if (kind() == Method::kStream) {
      Record(turn.job_status);
      return stream_.Write(turn.sent, Then(&Call::Read));
    }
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
    TD_RETURN_IF_ERROR(CheckInterrupt());
    // A health watch stays open a long time and its turns are trivial, so they do not count as
    // work.
    if (health && !turn.has_request) return handler_(turn);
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
    state_ = State::kWorking;
    if (charge_) charge_->Resize(0);
    Leave(status);
    stream_.Finish(ToGrpc(status), Then(&Call::Close));
  }

  // Frees what the call holds, before the client learns that the call has ended.
  void Leave(const absl::Status& status) {
    handler_ = nullptr;
    request_.reset();
    // A unary call keeps its place while its answer waits to be read.
    if (kind() != Method::kUnary) pass_.Vacate();
    if (kind() != Method::kStream || !status.ok()) Record(status);
  }

  void Close(bool /*ok*/) {
    if (charge_) {
      charge_->Resize(0);
      const MutexLock lock(dispatcher_.mutex_);
      dispatcher_.admitted_.erase(this);
    }
    Release();
  }

  void Record(const absl::Status& status) {
    route_.record(status, Clock::now() - start_, [this] { return context_.peer(); });
  }

  Method::Kind kind() const { return route_.method.kind; }
  Clock::duration stall_timeout() const { return dispatcher_.options_.stall_timeout; }

  const Counted alive_;
  Dispatcher& dispatcher_;
  const Route& route_;
  grpc::ServerContext context_;
  grpc::ServerAsyncReaderWriter<grpc::ByteBuffer, Received> stream_{&context_};
  void (Call::*next_)(bool) = nullptr;
  Done done_{*this};
  Done ended_{*this};
  std::atomic<int> references_ = 2;  // One for the chain of operations, one for done_.
  std::atomic<bool> over_ = false;

  // What the sweeper reads.
  std::atomic<State> state_ = State::kWorking;
  std::atomic<Clock::time_point> overdue_;
  std::atomic<bool> holds_little_ = false;

  Clock::time_point start_;
  Admission::Pass pass_;
  std::optional<engine::Charge>
      charge_;  // Once it is admitted: for a turn, and then for its answer.
  Caller caller_;
  Method::Handler handler_;
  Received received_;
  Counted request_;
  std::optional<grpc::Alarm> alarm_;
  // An upload's waiting time and bytes received since it last made enough progress.
  Clock::duration stalled_{};
  int64_t progress_ = 0;
};

// Refuses a call of a method that no service has, and deletes itself. gRPC would refuse it too, but
// its handler in release 1.51 has a race that crashes a server with several polling threads.
class Dispatcher::UnknownCall final : private Event {
 public:
  explicit UnknownCall(Dispatcher& dispatcher)
      : alive_(CountIn(dispatcher.calls_)), dispatcher_(dispatcher) {
    grpc::ServerCompletionQueue* queue = dispatcher.queue_.get();
    dispatcher.unknown_methods_.RequestCall(&context_, &stream_, queue, queue,
                                            static_cast<Event*>(this));
  }

 private:
  void Happened(bool ok) override {
    if (!ok || std::exchange(refused_, true)) return delete this;
    new UnknownCall(dispatcher_);
    stream_.Finish(ToGrpc(absl::UnimplementedError(
                       absl::StrCat("this server has no method ", Quoted(context_.method())))),
                   static_cast<Event*>(this));
  }

  const Counted alive_;
  Dispatcher& dispatcher_;
  grpc::GenericServerContext context_;
  grpc::GenericServerAsyncReaderWriter stream_{&context_};
  bool refused_ = false;
};

Dispatcher::Dispatcher(grpc::ServerBuilder& builder,
                       std::span<const std::unique_ptr<Service>> services, Admission& admission,
                       Options options)
    : options_(std::move(options)), queue_(builder.AddCompletionQueue()), admission_(admission) {
  builder.AddChannelArgument(GRPC_ARG_ENABLE_PER_MESSAGE_DECOMPRESSION, 0);
  for (const std::unique_ptr<Service>& service : services) {
    private_api::RawService& registered = registered_.emplace_back();
    for (int index = 0; const Method& method : service->methods()) {
      routes_.push_back({registered, index, method,
                         absl::StrCat("/", service->name(), "/", method.name),
                         admission.RecorderFor(method)});
      registered.Add(index++, routes_.back().path);
    }
    builder.RegisterService(&registered);
  }
  builder.RegisterAsyncGenericService(&unknown_methods_);
}

Dispatcher::~Dispatcher() = default;

void Dispatcher::Start() {
  pollers_.emplace(*queue_, options_.spin, options_.max_threads);
  for (const Route& route : routes_) new Call(*this, route);
  new UnknownCall(*this);
  sweeper_ = Every(kSweepPeriod, [this] { Sweep(); });
}

void Dispatcher::Sweep() {
  std::array<bool, Admission::kPoolCount> crowded = {};
  for (const auto pool : {Admission::kStreams, Admission::kOpenStreams}) {
    crowded[pool] = admission_.IsFull(pool);
  }
  const MutexLock lock(mutex_);
  const auto now = Call::Clock::now();
  for (Call* call : admitted_) call->EndIfOverdue(now, crowded[call->pool()]);
}

void Dispatcher::Stop() {
  while (calls_ > 0) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  sweeper_ = {};
  pollers_.reset();
}

}  // namespace tensord::server
