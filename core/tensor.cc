#include "tensord/core/tensor.h"

#include <algorithm>

#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

namespace tensord {

std::string ShapeText(const Shape& shape) {
  return absl::StrCat("[", absl::StrJoin(shape, ", "), "]");
}

std::string BytesText(int64_t bytes) {
  if (bytes < 1024) return absl::StrCat(bytes, " B");
  constexpr const char* kUnits[] = {"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  double amount = static_cast<double>(bytes) / 1024;
  int unit = 0;
  while (amount >= 1024) {
    amount /= 1024;
    ++unit;
  }
  return absl::StrFormat("%.1f %s", amount, kUnits[unit]);
}

absl::StatusOr<TensorSpec> TensorSpec::Make(DType dtype, Shape shape) {
  if (shape.size() > kMaxRank) {
    return Invalid("expected a rank of at most ", kMaxRank, ", got ", shape.size());
  }
  // Zeros count as ones, so that no partial product of an empty tensor overflows either.
  constexpr int64_t kMaxElements = int64_t{1} << 56;
  int64_t extent = 1;
  bool empty = false;
  for (const int64_t dim : shape) {
    if (dim < 0) return Invalid("expected dimensions of 0 or more, got ", ShapeText(shape));
    if (dim > kMaxElements / extent) {
      return Invalid("expected at most 2^56 elements, got the shape ", ShapeText(shape));
    }
    extent *= std::max<int64_t>(dim, 1);
    empty |= dim == 0;
  }
  if (IsPacked(dtype) && (shape.empty() || shape.back() % BlockElements(dtype) != 0)) {
    return Invalid("expected a last axis that is a multiple of ", BlockElements(dtype), " for ",
                   DTypeName(dtype), ", got the shape ", ShapeText(shape));
  }
  TensorSpec spec;
  spec.dtype_ = dtype;
  spec.shape_ = std::move(shape);
  spec.elements_ = empty ? 0 : extent;
  return spec;
}

std::string TensorSpec::ToString() const {
  return absl::StrCat(DTypeName(dtype_), " ", ShapeText(shape_));
}

absl::StatusOr<HostTensor> HostTensor::Make(DType dtype, Shape shape, std::string bytes) {
  TD_ASSIGN_OR_RETURN(TensorSpec spec, TensorSpec::Make(dtype, std::move(shape)));
  TD_RETURN_IF_ERROR(CheckByteCount(spec, bytes.size()));
  return HostTensor{std::move(spec), std::move(bytes)};
}

absl::Status CheckByteCount(const TensorSpec& spec, size_t bytes) {
  if (bytes == static_cast<size_t>(spec.bytes())) return absl::OkStatus();
  return Invalid("expected ", spec.bytes(), " bytes of data for ", spec.ToString(), ", got ",
                 bytes);
}

}  // namespace tensord
