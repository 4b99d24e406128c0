// Between the core types and their messages.
#pragma once

#include <optional>

#include "tensord/core/tensor.h"
#include "tensord/v1/tensor.pb.h"

namespace tensord {

// The most data that one message carries. Protobuf's own limit is 2 GiB.
inline constexpr int64_t kMaxInlineBytes = (int64_t{1} << 31) - (1 << 20);

// The size of the chunks that Put and Get send.
inline constexpr int64_t kChunkBytes = 1 << 20;

// None if it is unspecified, or no type at all.
std::optional<DType> KnownType(v1::DType dtype);

absl::StatusOr<TensorSpec> SpecFromProto(const v1::TensorInfo& info);
absl::StatusOr<TensorSpec> SpecFromProto(const v1::SharedTensor& tensor);
// Also checks the length of the data.
absl::StatusOr<TensorSpec> SpecFromProto(const v1::Tensor& tensor);
// For a tensor whose data, of this length, is elsewhere.
absl::StatusOr<TensorSpec> SpecFromProto(const v1::Tensor& tensor, size_t data_bytes);
absl::StatusOr<HostTensor> FromProto(v1::Tensor tensor);

// A string field can hold nothing else.
bool IsUtf8(const std::string& text);
// For names. Protobuf's own error does not say what is wrong.
absl::Status CheckUtf8(const std::string& name);

v1::TensorInfo ToProto(const std::string& name, const TensorSpec& spec);
v1::Tensor ToProto(HostTensor tensor);

// A copy of a list of f32 or i32, such as a repeated field, that has this shape.
template <typename Values>
v1::Tensor TensorOfList(const Values& values, const Shape& shape) {
  using Value = std::remove_cvref_t<decltype(*values.data())>;
  static_assert(std::is_same_v<Value, float> || std::is_same_v<Value, int32_t>);
  v1::Tensor tensor;
  tensor.set_dtype(std::is_same_v<Value, float> ? v1::D_TYPE_F32 : v1::D_TYPE_I32);
  tensor.mutable_shape()->Add(shape.begin(), shape.end());
  if (!values.empty()) tensor.set_data(values.data(), values.size() * sizeof(Value));
  return tensor;
}

}  // namespace tensord
