// Between the tensors of the Open Inference Protocol and tensord's.
#pragma once

#include "inference/grpc_service.pb.h"
#include "tensord/core/tensor.h"
#include "tensord/v1/tensor.pb.h"

namespace tensord::server {

using Parameters = google::protobuf::Map<std::string, inference::InferParameter>;

// A packed type is UINT8, and its last axis counts bytes.
const char* DatatypeOf(DType dtype);
absl::StatusOr<DType> ReadDatatype(const std::string& name);
Shape WireShape(const TensorSpec& spec);

// A number is written with enough digits to be parsed back exactly.
std::string TextOf(const inference::InferParameter& parameter);

// The place in shared memory that a tensor's parameters name, or nullopt if they name none.
absl::StatusOr<std::optional<v1::Window>> WindowOf(const Parameters& parameters);

// By name. Raw data stays where ParseLeavingData() left it.
absl::StatusOr<google::protobuf::Map<std::string, v1::Operand>> ReadInputs(
    const inference::ModelInferRequest& request);

}  // namespace tensord::server
