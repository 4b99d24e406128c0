// The bodies of REST inference calls in the Open Inference Protocol. A body is JSON, optionally
// followed by the raw bytes of some tensors.
#pragma once

#include "inference/grpc_service.pb.h"
#include "tensord/server/api/caller.h"
#include "tensord/server/http/message.h"

namespace tensord::server {

struct InferBody {
  // All the inputs' data is in raw form and stays in `data`, which must become Caller::message.
  inference::ModelInferRequest request;
  engine::ExternalRef data;
  bool binary_by_default = false;
  std::map<std::string, bool> binary_outputs;  // Overrides the default, by output name.
};

// Moves the body out of `request`.
absl::StatusOr<InferBody> ReadInferBody(const Caller& caller, HttpRequest& request);

absl::StatusOr<HttpResponse> WriteInferBody(const Caller& caller, const InferBody& asked,
                                            const inference::ModelInferResponse& response);

}  // namespace tensord::server
