#include "tensord/kernels/create/create.h"

#include "tensord/kernels/arguments.h"
#include "tensord/kernels/create/functions.h"

namespace tensord::kernels {
namespace {

// The highest value of `dtype` that is below `bound`.
double HighestBelow(DType dtype, double bound) {
  if (!IsFloat(dtype)) return std::nextafter(bound, -HUGE_VAL);
  uint64_t bits = 0;
  const Elements cell = {&bits, dtype};
  cell.Store(0, bound);
  const auto nearest = cell.Load<double>(0);
  if (nearest < bound) return nearest;
  const uint64_t sign = uint64_t{1} << (8 * BlockBytes(dtype) - 1);
  bits = nearest > 0 ? bits - 1 : (bits | sign) + 1;
  return cell.Load<double>(0);
}

}  // namespace

absl::Status FillLinear(Context& context, Scalar offset, const std::vector<Scalar>& coefficients,
                        const TensorView& out) {
  const auto fill = [&]<typename C>(C /*type*/) {
    LinearElement<C> element = {.offset = offset.as<C>(), .rank = out.spec.rank()};
    for (int axis = 0; axis < out.spec.rank(); ++axis) {
      element.coefficients[axis] = coefficients[axis].as<C>();
      element.dims[axis] = Divisor(out.spec.dim(axis));
    }
    return Generate(context, out, element);
  };
  return IsFloat(out.spec.dtype()) ? fill(double{}) : fill(int64_t{});
}

absl::Status FillRandom(Context& context, const RandomRule& rule, const TensorView& out) {
  const DType dtype = out.spec.dtype();
  const bool normal = rule.distribution == Distribution::kNormal;
  const bool coin = rule.distribution == Distribution::kBernoulli && !IsFloat(dtype);
  return VisitFloatCompute(coin ? DType::kF32 : dtype, [&]<typename C>(C /*type*/) {
    return Map(context, out, {},
               RandomFunction<C>{
                   .distribution = rule.distribution,
                   .seed = rule.seed,
                   .offset = static_cast<C>(normal ? rule.mean : rule.low),
                   .scale = static_cast<C>(normal ? rule.stddev : rule.high - rule.low),
                   .ceiling = static_cast<C>(HighestBelow(dtype, rule.high)),
                   .integers = !IsFloat(dtype),
                   .threshold = static_cast<uint64_t>(rule.probability * 0x1p32),
                   .hit = static_cast<C>(rule.hit),
                   .miss = static_cast<C>(rule.miss),
                   .grid = rule.fractional_bits ? std::ldexp(C{1}, *rule.fractional_bits) : 0});
  });
}

absl::Status SequenceMask(Context& context, SequenceRule rule, const TensorView& lengths,
                          DataFault* bad_length, const TensorView& out) {
  const int64_t longest = out.spec.dim(-1);
  TD_RETURN_IF_ERROR(ForEach(context, lengths.spec.elements(),
                             CheckLength{AsIntegers(&lengths), longest, bad_length}));
  return Generate(context, out, SequenceElement{rule, AsIntegers(&lengths), Divisor(longest)});
}

}  // namespace tensord::kernels
