#include "tensord/proto/convert.h"

#include "tensord/proto/private_api/protobuf.h"

namespace tensord {
namespace {

template <typename Message>
absl::StatusOr<TensorSpec> ReadSpec(const Message& message) {
  const std::optional<DType> dtype = KnownType(message.dtype());
  if (!dtype) {
    return Invalid("dtype: expected a DType from 1 to ", v1::DType_MAX, ", got ", message.dtype());
  }
  return TensorSpec::Make(*dtype, Shape(message.shape().begin(), message.shape().end()));
}

template <typename Message>
Message WithSpec(const TensorSpec& spec) {
  Message message;
  message.set_dtype(static_cast<v1::DType>(spec.dtype()));
  message.mutable_shape()->Add(spec.shape().begin(), spec.shape().end());
  return message;
}

}  // namespace

std::optional<DType> KnownType(v1::DType dtype) {
  if (dtype == v1::D_TYPE_UNSPECIFIED || !v1::DType_IsValid(dtype)) return std::nullopt;
  return static_cast<DType>(dtype);
}

absl::StatusOr<TensorSpec> SpecFromProto(const v1::TensorInfo& info) { return ReadSpec(info); }

absl::StatusOr<TensorSpec> SpecFromProto(const v1::SharedTensor& tensor) {
  return ReadSpec(tensor);
}

absl::StatusOr<TensorSpec> SpecFromProto(const v1::Tensor& tensor) {
  return SpecFromProto(tensor, tensor.data().size());
}

absl::StatusOr<TensorSpec> SpecFromProto(const v1::Tensor& tensor, size_t data_bytes) {
  TD_ASSIGN_OR_RETURN(TensorSpec spec, ReadSpec(tensor));
  TD_RETURN_IF_ERROR(CheckByteCount(spec, data_bytes));
  return spec;
}

absl::StatusOr<HostTensor> FromProto(v1::Tensor tensor) {
  TD_ASSIGN_OR_RETURN(TensorSpec spec, SpecFromProto(tensor));
  return HostTensor{std::move(spec), std::move(*tensor.mutable_data())};
}

bool IsUtf8(const std::string& text) { return private_api::IsValidStringField(text); }

absl::Status CheckUtf8(const std::string& name) {
  return IsUtf8(name) ? absl::OkStatus() : Invalid("name: expected UTF-8 text, got other bytes");
}

v1::TensorInfo ToProto(const std::string& name, const TensorSpec& spec) {
  auto info = WithSpec<v1::TensorInfo>(spec);
  info.set_name(name);
  return info;
}

v1::Tensor ToProto(HostTensor tensor) {
  auto message = WithSpec<v1::Tensor>(tensor.spec);
  message.set_data(std::move(tensor.bytes));
  return message;
}

}  // namespace tensord
