#include "tensord/formats/coerce.h"

#include <cmath>
#include <cstring>

#include "tensord/core/element.h"

namespace tensord::formats {
namespace {

// False if the value does not fit. The target is little-endian, so an integer is its low bytes.
bool CoerceElement(const HostTensor& from, int64_t index, DType dtype, char* target) {
  const double number = NumberAt(from.bytes.data(), from.spec.dtype(), index);
  if (dtype == DType::kF64) {
    std::memcpy(target, &number, sizeof(number));
    return true;
  }
  if (dtype == DType::kF32) {
    const auto narrow = static_cast<float>(number);
    std::memcpy(target, &narrow, sizeof(narrow));
    return std::isfinite(narrow) == std::isfinite(number);
  }
  const bool is_float = IsFloat(from.spec.dtype());
  if (is_float && (number != std::floor(number) || !(number >= -0x1p63 && number < 0x1p63))) {
    return false;
  }
  const int64_t integer = is_float ? static_cast<int64_t>(number)
                                   : IntegerAt(from.bytes.data(), from.spec.dtype(), index);
  std::memcpy(target, &integer, BlockBytes(dtype));
  return integer >= LowestInteger(dtype) && integer <= HighestInteger(dtype);
}

}  // namespace

absl::StatusOr<HostTensor> Coerce(HostTensor tensor, DType dtype) {
  const DType from = tensor.spec.dtype();
  if (from == dtype) return tensor;
  if (IsPacked(from) || IsPacked(dtype) || dtype == DType::kF16 || dtype == DType::kBF16) {
    return Invalid("expected ", DTypeName(dtype), ", got ", DTypeName(from),
                   "; store it, then cast, quantize or dequantize it");
  }
  TD_ASSIGN_OR_RETURN(const TensorSpec spec, TensorSpec::Make(dtype, tensor.spec.shape()));
  HostTensor result = {spec, std::string(spec.bytes(), '\0')};
  for (int64_t i = 0; i < spec.elements(); ++i) {
    if (CoerceElement(tensor, i, dtype, &result.bytes[BytesOf(dtype, i)])) continue;
    return Invalid("expected values that fit ", DTypeName(dtype), ", got ",
                   NumberAt(tensor.bytes.data(), from, i), " at flat index ", i);
  }
  return result;
}

absl::StatusOr<std::string> WidenUnsigned(const std::string& bytes, int width) {
  const size_t count = bytes.size() / width;
  std::string wide(count * sizeof(int64_t), '\0');
  for (size_t i = 0; i < count; ++i) {
    uint64_t value = 0;
    std::memcpy(&value, &bytes[i * width], width);
    if (value > INT64_MAX) {
      return Invalid("expected values that fit i64, got ", value, " at flat index ", i);
    }
    std::memcpy(&wide[i * sizeof(value)], &value, sizeof(value));
  }
  return wide;
}

}  // namespace tensord::formats
