// Internal to the library: the channel, and calls on it.
#pragma once

#include <condition_variable>
#include <map>
#include <mutex>

#include <grpcpp/channel.h>

#include "tensord/client/client.h"
#include "tensord/client/serialize.h"
#include "tensord/v1/service.grpc.pb.h"

namespace tensord::internal {

void ApplyTimeout(const CallOptions& options, grpc::ClientContext& context);

class Connection {
 public:
  using Message = google::protobuf::Message;

  explicit Connection(const std::string& address);
  // Waits for the calls that Start() began.
  ~Connection();

  // These two call the RPC that takes this request.
  absl::Status Call(const Message& request, Message& response, const CallOptions& options) const;
  // `response` must last until `done` is called, which may be on one of gRPC's threads.
  void Start(const MessageRef& request, Message& response, const CallOptions& options,
             std::function<void(absl::Status)> done);

  v1::TensorService::Stub& stub() const { return *stub_; }
  grpc::Channel& channel() const { return *channel_; }
  const grpc::internal::RpcMethod& MethodFor(const google::protobuf::Descriptor* request) const {
    return methods_.at(request);
  }

  absl::Status Convert(const grpc::Status& status) const;

 private:
  void CountInFlight(int change);

  const std::string address_;
  std::shared_ptr<grpc::Channel> channel_;
  std::unique_ptr<v1::TensorService::Stub> stub_;
  std::vector<std::string> paths_;  // The methods point into them.
  std::map<const google::protobuf::Descriptor*, grpc::internal::RpcMethod> methods_;
  std::mutex mutex_;
  std::condition_variable idle_;
  int in_flight_ = 0;
};

}  // namespace tensord::internal
