// Reads the axes, types and numbers that the tensor ops take.
#pragma once

#include <vector>

#include "tensord/engine/ops/enums.h"
#include "tensord/engine/ops/op.h"
#include "tensord/kernels/elements/source.h"

namespace tensord::engine {

using kernels::Context;
using kernels::Scalar;
using kernels::Source;

// For ops that share a message type: returns the value that `family` lists for the op being bound.
template <typename Member>
absl::StatusOr<Member> MemberOfFamily(
    const Binder& binder, std::initializer_list<std::pair<v1::Op::KindCase, Member>> family) {
  for (const auto& [kind, member] : family) {
    if (kind == binder.kind()) return member;
  }
  return absl::UnimplementedError("the Bind of its message does not list it");
}

// Checks an axis that may be negative, and returns it counted from the first axis.
absl::StatusOr<int> ReadAxis(const char* name, int axis, int rank);
// The same for several, which must differ.
absl::StatusOr<std::vector<int>> ReadAxes(const char* name,
                                          const google::protobuf::RepeatedField<int32_t>& axes,
                                          int rank);

absl::StatusOr<Shape> ReadShape(const char* name,
                                const google::protobuf::RepeatedField<int64_t>& sizes);

// Reads the field "dtype", which is required if there is no fallback.
absl::StatusOr<DType> ReadAnyType(v1::DType dtype, std::optional<DType> fallback);
absl::StatusOr<DType> ReadPlainType(v1::DType dtype, std::optional<DType> fallback = DType::kF32);

// Of the fields "shape" and "dtype".
template <typename Op>
absl::StatusOr<TensorSpec> ReadSpec(const Op& op) {
  TD_ASSIGN_OR_RETURN(const DType dtype, ReadPlainType(op.dtype()));
  TD_ASSIGN_OR_RETURN(Shape shape, ReadShape("shape", op.shape()));
  return TensorSpec::Make(dtype, std::move(shape));
}

absl::Status CheckFloatType(const char* name, DType dtype);
absl::Status CheckNotBool(const char* name, DType dtype);

Scalar ReadScalar(const v1::Scalar& scalar, Scalar fallback = 0);
std::string NumberText(Scalar number);

// A number to be stored as `dtype`. A float type may round it.
absl::Status CheckFits(const char* name, Scalar number, DType dtype);
// A number such as alpha, which scales values of `dtype`.
absl::Status CheckFactor(const char* name, Scalar number, DType dtype);

// A scalar tensor or a constant's values, as `dtype`.
absl::StatusOr<HostTensor> TensorOfNumbers(const char* name, std::span<const Scalar> numbers,
                                           DType dtype, Shape shape);

// An operand that is a tensor, or a number that takes the type of the tensors beside it.
struct Term {
  static absl::StatusOr<Term> Bind(Binder& binder, const char* name, const v1::Operand& operand);
  // An operand that is not set stands for `absent`.
  static absl::StatusOr<Term> Bind(Binder& binder, const char* name, const v1::Operand& operand,
                                   Scalar absent);

  Source In(const Shape& shape) const { return tensor ? Source(*tensor, shape) : Source(number); }

  // Whether it can be written to a tensor, or added to one, of this type and shape.
  absl::Status CheckGoesInto(DType dtype, const Shape& shape) const;

  const char* name;
  const TensorView* tensor = nullptr;
  Scalar number;
};

// The one type of the tensors, f32 if there are none, and the shape that they broadcast to.
absl::StatusOr<TensorSpec> Unify(std::initializer_list<Term> terms);

// What the fields "accumulate" and "beta" add to a result. `beta` is 0 without "accumulate".
struct Accumulation {
  template <typename Op>
  static absl::StatusOr<Accumulation> Bind(Binder& binder, const Op& op) {
    if (op.has_beta() && !op.has_accumulate()) {
      return Invalid("beta: expected an operand accumulate for it to scale, got none");
    }
    TD_ASSIGN_OR_RETURN(const Term term, Term::Bind(binder, "accumulate", op.accumulate(), 0));
    if (!op.has_accumulate()) return Accumulation{term, 0};
    return Accumulation{term, op.has_beta() ? op.beta() : 1};
  }

  Term term;
  double beta;
};

template <typename Op>
double AlphaOf(const Op& op) {
  return op.has_alpha() ? op.alpha() : 1;
}

}  // namespace tensord::engine
