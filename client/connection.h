// Internal to the library: the channel, and calls on it.
#pragma once

#include <condition_variable>
#include <map>

#include <grpcpp/channel.h>

#include "tensord/client/client.h"
#include "tensord/client/serialize.h"
#include "tensord/core/mutex.h"
#include "tensord/proto/private_api/grpc_client.h"
#include "tensord/v1/service.grpc.pb.h"

namespace tensord::internal {

class Connection {
 public:
  using Message = google::protobuf::Message;

  static constexpr const char* kRestarted =
      "; the server has restarted since this client first reached it";

  Connection(std::string address, std::shared_ptr<grpc::Channel> channel, const std::string& token,
             std::chrono::nanoseconds spin);
  // Waits for the calls that Start() began.
  ~Connection();

  // Call() and Start() choose the RPC by the type of the request.
  absl::Status Call(const Message& request, Message& response, const CallOptions& options) const;
  // `response` must last until `done` is called, which may be on one of gRPC's threads.
  void Start(const MessageRef& request, Message& response, const CallOptions& options,
             std::function<void(absl::Status)> done);

  v1::TensorService::Stub& stub() const { return *stub_; }
  std::chrono::nanoseconds spin() const { return spin_; }
  grpc::Channel& channel() const { return *channel_; }
  const private_api::RpcMethod& MethodFor(const google::protobuf::Descriptor* request) const {
    return methods_.at(request);
  }

  absl::Status CheckHealth(const CallOptions& options) const;

  // Every call starts with Prepare(), and its status goes through Convert().
  void Prepare(const CallOptions& options, grpc::ClientContext& context) const;
  absl::Status Convert(const grpc::Status& status, const grpc::ClientContext& context) const;

 private:
  class Attempts;
  struct Pending;

  absl::Status CallOnce(const private_api::RpcMethod& method, const grpc::ByteBuffer& request,
                        Message& response, const CallOptions& options) const;
  void Attempt(Pending* pending);
  void CountInFlight(int change);
  bool IsNewBoot(const grpc::ClientContext& context) const;

  const std::string address_;
  const bool to_replicas_;
  const std::string authorization_;
  const std::chrono::nanoseconds spin_;
  mutable std::once_flag first_reached_;
  mutable std::string first_boot_id_;
  std::shared_ptr<grpc::Channel> channel_;
  std::unique_ptr<v1::TensorService::Stub> stub_;
  std::vector<std::string> paths_;  // Owns the strings that `methods_` points to.
  std::map<const google::protobuf::Descriptor*, private_api::RpcMethod> methods_;
  Mutex mutex_;
  std::condition_variable idle_;
  int in_flight_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace tensord::internal
