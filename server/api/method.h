// What a service offers, whichever transport carries its calls.
#pragma once

#include <climits>

#include "tensord/server/api/caller.h"

namespace tensord::server {

// One call of a handler, which may block. It has at most one request, and sends at most one
// response. The transport implements it. It parses the request itself, so that it can leave large
// tensors in its own buffers.
class Turn {
 public:
  using Message = google::protobuf::Message;

  Turn(Caller from, bool has_message) : caller(std::move(from)), has_request(has_message) {}

  // Also sets `caller.message`.
  virtual absl::Status Parse(Message& request) = 0;

  // A long response is taken over, so that its tensors need no copy.
  template <typename Response>
  absl::Status Send(Response response) {
    constexpr int64_t kLongestCopied = 32 << 10;
    const auto bytes = static_cast<int64_t>(response.ByteSizeLong());
    if (bytes >= INT_MAX) {
      return absl::ResourceExhaustedError("expected a response of under 2 GiB, got a larger one");
    }
    if (bytes > kLongestCopied) {
      SendKept(std::make_shared<const Response>(std::move(response)));
    } else {
      SendCopy(response, bytes);
    }
    return absl::OkStatus();
  }

  Caller caller;
  const bool has_request;
  absl::Status job_status;  // Of a job on a stream, which may fail while the call goes on.
  // For a download that has nothing to send yet: its next turn is to come a little later.
  bool pause = false;

 protected:
  ~Turn() = default;

  // `bytes` is what ByteSizeLong() has just returned.
  virtual void SendCopy(const Message& response, int64_t bytes) = 0;
  virtual void SendKept(const std::shared_ptr<const Message>& response) = 0;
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
