// What a service offers, whichever transport carries its calls.
#pragma once

#include <climits>

#include "tensord/server/api/caller.h"

namespace tensord::server {

// One invocation of a handler, which may block. A turn has at most one request, and sends at most
// one response. The transport implements this class and parses the request, so that large tensors
// can stay in the transport's buffers.
class Turn {
 public:
  using Message = google::protobuf::Message;

  Turn(Caller from, bool has_message) : caller(std::move(from)), has_request(has_message) {}

  // Also sets `caller.message`.
  virtual absl::Status Parse(Message& request) = 0;

  // A long response is moved to the transport, so that its tensors need no copy.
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
  // Set by a download that has nothing to send yet, to get its next turn after a short delay.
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
    kStream,    // One turn per message. Each sends a response.
    kUpload,    // One turn per message, then a turn without a request that sends the response.
    kDownload,  // One turn for the request, then more turns as long as each sends a response.
  };
  enum Access {
    kUses,
    kChanges,  // Changes the server's state, which a stateless caller may not do.
    kHealth,   // Needs no credentials, and is answered even after the device is lost.
  };
  // An error ends the call.
  using Handler = std::function<absl::Status(Turn&)>;

  std::string name;
  Kind kind = kUnary;
  Access access = kUses;
  Handler handler;  // Each call has a copy, which can hold its state.
};

// A service's handlers must not outlive the service.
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
