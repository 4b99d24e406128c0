// The bodies of an inference in the Open Inference Protocol over REST: JSON, which the data of some
// tensors may follow as raw bytes.
#pragma once

#include "inference/grpc_service.pb.h"
#include "tensord/server/api/caller.h"
#include "tensord/server/http/message.h"

namespace tensord::server {

struct InferBody {
  // All its inputs' data is raw, and is left in `data`, which is to be the caller's message.
  inference::ModelInferRequest request;
  engine::ExternalRef data;
  bool binary_by_default = false;
  std::map<std::string, bool> binary_outputs;  // Those that choose for themselves.
};

// It takes the request's body.
absl::StatusOr<InferBody> ReadInferBody(const Caller& caller, HttpRequest& request);

absl::StatusOr<HttpResponse> WriteInferBody(const Caller& caller, const InferBody& asked,
                                            const inference::ModelInferResponse& response);

}  // namespace tensord::server
