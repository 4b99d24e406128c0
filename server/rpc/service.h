#pragma once

#include "tensord/server/runtime/executor.h"
#include "tensord/server/runtime/registry.h"
#include "tensord/v1/service.grpc.pb.h"

namespace tensord::server {

// Each handler passes the deadline on, calls the runtime, and converts the result.
class Service final : public v1::TensorService::Service {
 public:
  Service(Device& device, Store& store, Registry& registry);

  grpc::Status ServerInfo(grpc::ServerContext* context, const v1::ServerInfoRequest* request,
                          v1::ServerInfoResponse* response) override;
  grpc::Status Put(grpc::ServerContext* context, grpc::ServerReader<v1::PutRequest>* reader,
                   v1::PutResponse* response) override;
  grpc::Status Get(grpc::ServerContext* context, const v1::GetRequest* request,
                   grpc::ServerWriter<v1::GetResponse>* writer) override;
  grpc::Status List(grpc::ServerContext* context, const v1::ListRequest* request,
                    v1::ListResponse* response) override;
  grpc::Status Stat(grpc::ServerContext* context, const v1::StatRequest* request,
                    v1::StatResponse* response) override;
  grpc::Status Delete(grpc::ServerContext* context, const v1::DeleteRequest* request,
                      v1::DeleteResponse* response) override;
  grpc::Status Detect(grpc::ServerContext* context, const v1::DetectRequest* request,
                      v1::DetectResponse* response) override;
  grpc::Status Nms(grpc::ServerContext* context, const v1::NmsRequest* request,
                   v1::NmsResponse* response) override;
  grpc::Status DecodeBoxes(grpc::ServerContext* context, const v1::DecodeBoxesRequest* request,
                           v1::DecodeBoxesResponse* response) override;
  grpc::Status Sort(grpc::ServerContext* context, const v1::SortRequest* request,
                    v1::SortResponse* response) override;
  grpc::Status Run(grpc::ServerContext* context, const v1::RunRequest* request,
                   v1::RunResponse* response) override;
  grpc::Status RegisterProgram(grpc::ServerContext* context,
                               const v1::RegisterProgramRequest* request,
                               v1::RegisterProgramResponse* response) override;
  grpc::Status ListPrograms(grpc::ServerContext* context, const v1::ListProgramsRequest* request,
                            v1::ListProgramsResponse* response) override;
  grpc::Status UnregisterProgram(grpc::ServerContext* context,
                                 const v1::UnregisterProgramRequest* request,
                                 v1::UnregisterProgramResponse* response) override;

 private:
  absl::Status Receive(const Interrupt& interrupt, grpc::ServerReader<v1::PutRequest>& reader,
                       v1::PutResponse& response);
  absl::Status Send(const Interrupt& interrupt, const v1::GetRequest& request,
                    grpc::ServerWriter<v1::GetResponse>& writer);

  template <typename Response>
  grpc::Status RunSteps(grpc::ServerContext& context, std::span<const Step> steps,
                        Response& response, const Scope& scope = {});

  Device& device_;
  Store& store_;
  Registry& registry_;
  const std::string boot_id_;
};

}  // namespace tensord::server
