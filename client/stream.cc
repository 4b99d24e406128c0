#include "tensord/client/stream.h"

#include <deque>

#include "tensord/client/anchor_filter.h"
#include "tensord/client/connection.h"
#include "tensord/client/raw_rows.h"
#include "tensord/client/waiter.h"
#include "tensord/core/mutex.h"

namespace tensord {

using internal::AnchorFilter;

struct Stream::State {
  ~State() {
    if (ended) return;
    context.TryCancel();
    for (v1::StreamResponse unread; Read(unread);) {
    }
    Finish();
  }

  bool Read(v1::StreamResponse& response) {
    return waiter.Await([&](void* tag) { call->Read(&response, tag); });
  }

  grpc::Status Finish() {
    grpc::Status status;
    waiter.Await([&](void* tag) { call->Finish(&status, tag); });
    return status;
  }

  std::shared_ptr<internal::Connection> connection;
  bool filter_anchors = false;
  internal::Waiter waiter{connection->spin()};
  grpc::ClientContext context;
  std::unique_ptr<grpc::ClientAsyncReaderWriter<grpc::ByteBuffer, v1::StreamResponse>> call;
  absl::Status ending;
  std::atomic<bool> ended = false;
  bool closed = false;
  Mutex mutex;
  std::deque<AnchorFilter> unanswered ABSL_GUARDED_BY(mutex);
};

Stream::Stream(const Client& client, const CallOptions& options)
    : state_(new State{client.connection_, options.filter_anchors}) {
  using Factory = private_api::StreamFactory<v1::StreamResponse>;
  const internal::Connection& connection = *state_->connection;
  connection.Prepare(options, state_->context);
  state_->call.reset(Factory::Create(&connection.channel(), state_->waiter.queue(),
                                     connection.MethodFor(v1::StreamRequest::descriptor()),
                                     &state_->context, false, nullptr));
  state_->waiter.Await([&](void* tag) { state_->call->StartCall(tag); });
}

Stream::~Stream() = default;
Stream::Stream(Stream&&) noexcept = default;
Stream& Stream::operator=(Stream&&) noexcept = default;

absl::Status Stream::Send(v1::StreamRequest request) {
  return Send(std::make_shared<const v1::StreamRequest>(std::move(request)));
}

absl::Status Stream::Send(std::shared_ptr<const v1::StreamRequest> request) {
  if (state_->closed) return absl::FailedPreconditionError("the stream was closed");
  AnchorFilter filter;
  if (v1::DetectRequest fewer;
      state_->filter_anchors && filter.Apply(request->job().detect(), fewer)) {
    auto filtered = std::make_shared<v1::StreamRequest>();
    filtered->set_id(request->id());
    filtered->set_timeout_ns(request->timeout_ns());
    *filtered->mutable_job()->mutable_detect() = std::move(fewer);
    request = std::move(filtered);
  }
  TD_ASSIGN_OR_RETURN(const grpc::ByteBuffer bytes, internal::Serialize(request));
  if (!state_->ended) {
    {
      const MutexLock lock(state_->mutex);
      state_->unanswered.push_back(std::move(filter));
    }
    if (state_->waiter.Await([&](void* tag) { state_->call->Write(bytes, tag); }))
      return absl::OkStatus();
  }
  return absl::AbortedError("the stream has ended; Receive() tells why");
}

void Stream::Close() {
  if (std::exchange(state_->closed, true)) return;
  state_->waiter.Await([&](void* tag) { state_->call->WritesDone(tag); });
}

absl::StatusOr<v1::StreamResponse> Stream::Receive() {
  v1::StreamResponse response;
  if (!state_->ended && !state_->Read(response)) {
    state_->ended = true;
    state_->ending = state_->connection->Convert(state_->Finish(), state_->context);
    state_->ending.Update(absl::OutOfRangeError("the stream has no more responses"));
  }
  TD_RETURN_IF_ERROR(state_->ending);
  internal::UnpackRawRows(response);
  const MutexLock lock(state_->mutex);
  if (state_->unanswered.empty()) return absl::InternalError("the server answered no request");
  state_->unanswered.front().Restore(*response.mutable_result());
  state_->unanswered.pop_front();
  return response;
}

}  // namespace tensord
