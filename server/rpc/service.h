#pragma once

#include <list>

#include <grpcpp/impl/service_type.h>
#include <grpcpp/support/sync_stream.h>

#include "tensord/server/rpc/jobs.h"
#include "tensord/server/runtime/region_table.h"

namespace tensord::server {

// tensord.v1.TensorService. Each handler passes the deadline on, calls the runtime, and converts
// the result. It is not the generated service, whose parsing would copy every inline tensor.
class Service final : public grpc::Service {
 public:
  static constexpr int kMaxStreams = 256;

  Service(Device& device, bool allow_shared_memory, int64_t max_batch);

  Registry& registry() { return registry_; }

 private:
  using JobStream = grpc::ServerReaderWriter<v1::StreamResponse, grpc::ByteBuffer>;

  void AddStoreMethods();
  void AddJobMethods();
  void AddProgramMethods();
  void AddRegionMethods();

  // These add the method that takes this request.
  void Add(const google::protobuf::Descriptor& request, grpc::internal::RpcMethod::RpcType type,
           grpc::internal::MethodHandler* handler);
  // `handle` takes a Caller, the request and the response, and returns a status.
  template <typename Request, typename Response, typename Handle>
  void AddUnary(Handle handle);
  template <typename Request, typename Response>
  void AddJob();

  absl::Status Put(const Interrupt& interrupt, grpc::ServerReader<v1::PutRequest>& reader,
                   v1::PutResponse& response);
  absl::Status Get(const Interrupt& interrupt, const v1::GetRequest& request,
                   grpc::ServerWriter<v1::GetResponse>& writer);
  absl::Status Stream(const Interrupt& interrupt, JobStream& stream);

  Device& device_;
  Store store_;
  Registry registry_;
  RegionTable regions_;
  JobRunner jobs_;
  const std::string boot_id_;
  std::list<std::string> paths_;  // gRPC points into them.
  std::atomic<int> streams_ = 0;
};

}  // namespace tensord::server
