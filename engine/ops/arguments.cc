#include "tensord/engine/ops/arguments.h"

#include <algorithm>
#include <charconv>

namespace tensord::engine {

absl::StatusOr<int> ReadAxis(const char* name, int axis, int rank) {
  if (rank == 0) return Invalid(name, ": expected a tensor that has axes, got a scalar");
  if (axis < -rank || axis >= rank) {
    return Invalid(name, ": expected an axis from ", -rank, " to ", rank - 1, ", got ", axis);
  }
  return axis < 0 ? axis + rank : axis;
}

absl::StatusOr<std::vector<int>> ReadAxes(const char* name,
                                          const google::protobuf::RepeatedField<int32_t>& axes,
                                          int rank) {
  std::vector<int> read;
  for (const int32_t given : axes) {
    TD_ASSIGN_OR_RETURN(const int axis, ReadAxis(name, given, rank));
    if (std::find(read.begin(), read.end(), axis) != read.end()) {
      return Invalid(name, ": expected different axes, got ", axis, " twice");
    }
    read.push_back(axis);
  }
  return read;
}

absl::StatusOr<Shape> ReadShape(const char* name,
                                const google::protobuf::RepeatedField<int64_t>& sizes) {
  if (sizes.size() > kMaxRank) {
    return Invalid(name, ": expected a rank of at most ", kMaxRank, ", got ", sizes.size());
  }
  return Shape(sizes.begin(), sizes.end());
}

absl::StatusOr<DType> ReadAnyType(v1::DType dtype, std::optional<DType> fallback) {
  if (dtype == v1::D_TYPE_UNSPECIFIED && fallback) return *fallback;
  TD_RETURN_IF_ERROR(RequiredEnum<int>("dtype", dtype).status());
  return static_cast<DType>(dtype);
}

absl::StatusOr<DType> ReadPlainType(v1::DType dtype, std::optional<DType> fallback) {
  TD_ASSIGN_OR_RETURN(const DType read, ReadAnyType(dtype, fallback));
  if (!IsPacked(read)) return read;
  return Invalid("dtype: expected a type that is not packed, got ", DTypeName(read),
                 "; quantize makes those");
}

absl::Status CheckFloatType(const char* name, DType dtype) {
  if (IsFloat(dtype)) return absl::OkStatus();
  return Invalid(name, ": expected a float type, got ", DTypeName(dtype));
}

absl::Status CheckNotBool(const char* name, DType dtype) {
  if (dtype != DType::kBool) return absl::OkStatus();
  return Invalid(name, ": expected an integer or a float type, got bool");
}

Scalar ReadScalar(const v1::Scalar& scalar, Scalar fallback) {
  if (scalar.has_integer()) return scalar.integer();
  return scalar.has_number() ? scalar.number() : fallback;
}

std::string NumberText(Scalar number) {
  if (number.whole()) return absl::StrCat(number.as<int64_t>());
  char digits[32];
  return {digits, std::to_chars(std::begin(digits), std::end(digits), number.as<double>()).ptr};
}

absl::Status CheckFits(const char* name, Scalar number, DType dtype) {
  if (IsFloat(dtype)) {
    const double magnitude = std::abs(number.as<double>());
    // A number that is printed with few digits may lie just past the largest.
    if (!std::isfinite(magnitude) || magnitude <= HighestFloat(dtype) * (1 + 0x1p-25)) {
      return absl::OkStatus();
    }
    return Invalid(name, ": expected a number that ", DTypeName(dtype), " holds, got ",
                   NumberText(number));
  }
  if (number.whole() && number.as<int64_t>() >= LowestInteger(dtype) &&
      number.as<int64_t>() <= HighestInteger(dtype)) {
    return absl::OkStatus();
  }
  return Invalid(name, ": expected a whole number from ", LowestInteger(dtype), " to ",
                 HighestInteger(dtype), " for ", DTypeName(dtype), ", got ", NumberText(number));
}

absl::Status CheckFactor(const char* name, Scalar number, DType dtype) {
  if (IsFloat(dtype) || number.whole()) return absl::OkStatus();
  return Invalid(name, ": expected a whole number for ", DTypeName(dtype), ", got ",
                 NumberText(number));
}

absl::StatusOr<HostTensor> TensorOfNumbers(const char* name, std::span<const Scalar> numbers,
                                           DType dtype, Shape shape) {
  TD_ASSIGN_OR_RETURN(TensorSpec spec, TensorSpec::Make(dtype, std::move(shape)));
  if (spec.elements() != std::ssize(numbers)) {
    return Invalid(name, ": expected ", spec.elements(), " for the shape ", ShapeText(spec.shape()),
                   ", got ", numbers.size());
  }
  HostTensor tensor = {spec, std::string(spec.bytes(), '\0')};
  const kernels::Elements elements = {tensor.bytes.data(), dtype};
  for (int64_t i = 0; i < spec.elements(); ++i) {
    TD_RETURN_IF_ERROR(CheckFits(name, numbers[i], dtype));
    if (IsFloat(dtype)) {
      elements.Store(i, numbers[i].as<double>());
    } else {
      elements.Store(i, numbers[i].as<int64_t>());
    }
  }
  return tensor;
}

absl::StatusOr<Term> Term::Bind(Binder& binder, const char* name, const v1::Operand& operand) {
  if (const auto number = binder.Number(operand)) return Term{name, nullptr, *number};
  TD_ASSIGN_OR_RETURN(const TensorView* tensor, binder.Input(name, operand));
  return Term{name, tensor};
}

absl::StatusOr<Term> Term::Bind(Binder& binder, const char* name, const v1::Operand& operand,
                                Scalar absent) {
  if (operand.source_case() == v1::Operand::SOURCE_NOT_SET) return Term{name, nullptr, absent};
  return Bind(binder, name, operand);
}

absl::Status Term::CheckGoesInto(DType dtype, const Shape& shape) const {
  if (tensor == nullptr) return CheckFits(name, number, dtype);
  if (tensor->spec.dtype() != dtype) {
    return Invalid(name, ": expected the type ", DTypeName(dtype), ", got ",
                   DTypeName(tensor->spec.dtype()), "; cast it first");
  }
  if (kernels::BroadcastShapes(tensor->spec.shape(), shape) == shape) return absl::OkStatus();
  return Invalid(name, ": expected a shape that broadcasts to ", ShapeText(shape), ", got ",
                 ShapeText(tensor->spec.shape()));
}

absl::StatusOr<TensorSpec> Unify(std::initializer_list<Term> terms) {
  const Term* first = nullptr;
  Shape shape;
  for (const Term& term : terms) {
    if (term.tensor == nullptr) continue;
    if (first == nullptr) first = &term;
    const TensorSpec& spec = term.tensor->spec;
    if (spec.dtype() != first->tensor->spec.dtype()) {
      return Invalid(term.name, ": expected the type of ", first->name, ", ",
                     DTypeName(first->tensor->spec.dtype()), ", got ", DTypeName(spec.dtype()),
                     "; cast one first");
    }
    const std::optional<Shape> both = kernels::BroadcastShapes(shape, spec.shape());
    if (!both) {
      return Invalid(term.name, ": expected a shape that broadcasts with ", ShapeText(shape),
                     ", got ", ShapeText(spec.shape()));
    }
    shape = *both;
  }
  return TensorSpec::Make(first ? first->tensor->spec.dtype() : DType::kF32, std::move(shape));
}

}  // namespace tensord::engine
