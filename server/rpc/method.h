// What a service gives the dispatcher. Methods get their requests as gRPC's own buffers, since a
// generated service would copy every inline tensor while parsing.
#pragma once

#include <climits>

#include "tensord/proto/slice_writer.h"
#include "tensord/server/rpc/caller.h"
#include "tensord/server/rpc/received.h"

namespace tensord::server {

// One step of a call. It may block.
struct Turn {
  absl::Status Parse(google::protobuf::Message& request) {
    TD_ASSIGN_OR_RETURN(caller.message, ParseLeavingData(*received, caller, request));
    return absl::OkStatus();
  }

  // A long response is taken over, so that its tensors need no copy.
  template <typename Response>
  absl::Status Send(Response response) {
    constexpr int64_t kLongestCopied = 32 << 10;
    const auto bytes = static_cast<int64_t>(response.ByteSizeLong());
    if (bytes >= INT_MAX) {
      return absl::ResourceExhaustedError("expected a response of under 2 GiB, got a larger one");
    }
    if (bytes > kLongestCopied) {
      const auto kept = std::make_shared<const Response>(std::move(response));
      sent = internal::SerializeLending(kept, static_cast<int64_t>(kept->ByteSizeLong()));
      return absl::OkStatus();
    }
    const grpc::Slice slice(bytes);
    // A short slice holds its bytes in itself, so they are written before it is copied.
    response.SerializeWithCachedSizesToArray(const_cast<uint8_t*>(slice.begin()));
    sent = grpc::ByteBuffer(&slice, 1);
    return absl::OkStatus();
  }

  Caller caller;
  const Received* received = nullptr;
  grpc::ByteBuffer sent{};
  absl::Status job_status{};  // Of a job on a stream, which may fail while the call goes on.
  // For a download that has nothing to send yet: its next turn is to come a little later.
  bool pause = false;
};

struct Method {
  enum Kind {
    kUnary,
    kStream,    // Each message has a turn, which sends a response.
    kUpload,    // Each message has a turn. A last one, with none, sends the response.
    kDownload,  // The message has a turn. More follow, with none, while each sends a response.
  };
  enum Access {
    kUses,
    kChanges,  // What the server holds. A stateless caller may not.
    kHealth,   // It needs no credentials, and answers after the device is lost.
  };
  // An error ends the call.
  using Handler = std::function<absl::Status(Turn&)>;

  std::string name;
  Kind kind = kUnary;
  Access access = kUses;
  Handler handler;  // Each call has a copy, which can hold its state.
};

// The handlers must not outlive it.
class Service {
 public:
  virtual ~Service() = default;

  const std::string& name() const { return name_; }
  const std::vector<Method>& methods() const { return methods_; }

  void Add(Method method) { methods_.push_back(std::move(method)); }

  // The method X takes an XRequest. `handle` takes a Caller if it needs one, the request and the
  // response, and returns a status.
  template <typename Request, typename Response, typename Handle>
  void AddUnary(Handle handle, Method::Access access = Method::kUses) {
    const std::string& type = Request::descriptor()->name();
    Add({type.substr(0, type.rfind("Request")), Method::kUnary, access, [handle](Turn& turn) {
           Request request;
           Response response;
           TD_RETURN_IF_ERROR(turn.Parse(request));
           if constexpr (std::is_invocable_v<Handle, Request&, Response&>) {
             TD_RETURN_IF_ERROR(handle(request, response));
           } else {
             TD_RETURN_IF_ERROR(handle(turn.caller, request, response));
           }
           return turn.Send(std::move(response));
         }});
  }

 protected:
  explicit Service(std::string name) : name_(std::move(name)) {}

 private:
  const std::string name_;
  std::vector<Method> methods_;
};

}  // namespace tensord::server
