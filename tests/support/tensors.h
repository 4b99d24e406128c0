// Making and reading tensors and messages in tests.
#pragma once

#include <cstring>
#include <vector>

#include <google/protobuf/text_format.h>
#include <gtest/gtest.h>

#include "tensord/core/element.h"
#include "tensord/proto/convert.h"

#define ASSERT_OK(expression)                                           \
  do {                                                                  \
    const absl::Status checked = ::tensord::test::StatusOf(expression); \
    ASSERT_TRUE(checked.ok()) << checked;                               \
  } while (false)

namespace tensord::test {

inline absl::Status StatusOf(const absl::Status& status) { return status; }
template <typename T>
absl::Status StatusOf(const absl::StatusOr<T>& result) {
  return result.status();
}

template <typename Result>
testing::AssertionResult Fails(const Result& result, absl::StatusCode code,
                               const std::string& text) {
  const absl::Status status = StatusOf(result);
  if (status.code() == code && std::string(status.message()).find(text) != std::string::npos) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure()
         << "expected " << code << " with \"" << text << "\", got " << status;
}

template <typename T>
HostTensor MakeTensor(DType dtype, Shape shape, const std::vector<T>& values) {
  std::string bytes(values.size() * sizeof(T), '\0');
  if (!bytes.empty()) std::memcpy(bytes.data(), values.data(), bytes.size());
  return HostTensor::Make(dtype, std::move(shape), std::move(bytes)).value();
}

inline HostTensor F32(Shape shape, const std::vector<float>& values) {
  return MakeTensor(DType::kF32, std::move(shape), values);
}

inline HostTensor I32(Shape shape, const std::vector<int32_t>& values) {
  return MakeTensor(DType::kI32, std::move(shape), values);
}

inline HostTensor Zeros(DType dtype, Shape shape) {
  const TensorSpec spec = TensorSpec::Make(dtype, std::move(shape)).value();
  return {spec, std::string(spec.bytes(), '\0')};
}

// Cuts each value to what `dtype` can hold, in place too, so that a reference sees the same.
inline HostTensor Narrowed(DType dtype, Shape shape, std::vector<float>& values) {
  if (dtype == DType::kF32) return F32(std::move(shape), values);
  std::vector<uint16_t> halves;
  for (float& value : values) {
    const auto bits = std::bit_cast<uint32_t>(value);
    const int exponent = static_cast<int>(bits >> 23 & 0xFF) - 112;
    uint32_t half = bits >> 16;
    if (dtype == DType::kF16) {
      half &= 0x8000;
      if (exponent > 0) half |= std::min(exponent, 31) << 10 | (bits >> 13 & 0x3FF);
    }
    halves.push_back(half);
    value = static_cast<float>(NumberAt(&halves.back(), dtype, 0));
  }
  return MakeTensor(dtype, std::move(shape), halves);
}

template <typename T>
std::vector<T> Values(const HostTensor& tensor) {
  return {tensor.values<T>().begin(), tensor.values<T>().end()};
}

template <typename Message>
Message Parse(const std::string& text) {
  Message message;
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(text, &message)) << text;
  return message;
}

}  // namespace tensord::test
