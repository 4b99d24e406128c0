// A server's models as JSON, for the command line and for HTTP.
#pragma once

#include "tensord/core/dtype.h"
#include "tensord/formats/json.h"
#include "tensord/v1/model.pb.h"

namespace tensord::formats {

// "none" for a model that is no detector.
std::string HeadOf(const v1::ModelInfo& model);

Json JsonOfModel(const v1::ModelInfo& model);

// For a TensorInfo or a ModelTensor.
template <typename Tensor>
Json JsonOfTensor(const Tensor& tensor) {
  return {{"name", tensor.name()},
          {"dtype", DTypeName(static_cast<DType>(tensor.dtype()))},
          {"shape", tensor.shape()}};
}

}  // namespace tensord::formats
