// The ops that make a tensor from a seed.
#include "tensord/engine/ops/arguments.h"
#include "tensord/kernels/create/create.h"
#include "tensord/kernels/elementwise/elementwise.h"

namespace tensord::engine {
namespace {

using kernels::Distribution;
using kernels::RandomRule;

absl::StatusOr<Kernel> BindRule(Binder& binder, const RandomRule& rule, const TensorSpec& spec) {
  TD_ASSIGN_OR_RETURN(const TensorView* out, binder.Result(spec));
  return [=](Context& context) { return kernels::FillRandom(context, rule, *out); };
}

template <typename Op>
absl::StatusOr<RandomRule> ReadCoin(const Op& op) {
  RandomRule rule = {.distribution = Distribution::kBernoulli, .seed = op.seed()};
  if (op.has_probability()) rule.probability = op.probability();
  if (rule.probability >= 0 && rule.probability <= 1) return rule;
  return Invalid("probability: expected a number from 0 to 1, got ", rule.probability);
}

absl::Status CheckUniform(const RandomRule& rule, DType dtype) {
  if (!(rule.low < rule.high)) {
    return Invalid("high: expected a number above low, ", rule.low, ", got ", rule.high);
  }
  // Integers are drawn as doubles.
  const double reach = IsFloat(dtype) ? HighestFloat(kernels::ComputeType(dtype)) : 0x1p53;
  if (!(std::max({rule.high - rule.low, -rule.low, rule.high}) <= reach)) {
    return Invalid("low and high: expected them and their difference to be within ", reach,
                   ", got ", rule.low, " and ", rule.high);
  }
  TD_RETURN_IF_ERROR(CheckFits("low", rule.low, dtype));
  if (IsFloat(dtype)) return CheckFits("high", rule.high, dtype);
  return CheckFits("high - 1", rule.high - 1, dtype);
}

absl::Status CheckNormal(const RandomRule& rule, DType dtype) {
  TD_RETURN_IF_ERROR(CheckFloatType("dtype", dtype));
  if (!std::isfinite(rule.mean)) return Invalid("mean: expected a finite number, got ", rule.mean);
  if (!std::isfinite(rule.stddev) || rule.stddev < 0) {
    return Invalid("stddev: expected a finite number of 0 or more, got ", rule.stddev);
  }
  TD_RETURN_IF_ERROR(CheckFits("mean", rule.mean, dtype));
  return CheckFits("stddev", rule.stddev, dtype);
}

absl::Status RefuseOtherParameters(const v1::RandomOp& op, Distribution distribution) {
  constexpr const char* kNames[] = {"uniform", "normal", "bernoulli"};
  const std::tuple<const char*, bool, Distribution> parameters[] = {
      {"low", op.has_low(), Distribution::kUniform},
      {"high", op.has_high(), Distribution::kUniform},
      {"mean", op.has_mean(), Distribution::kNormal},
      {"stddev", op.has_stddev(), Distribution::kNormal},
      {"probability", op.has_probability(), Distribution::kBernoulli}};
  for (const auto& [name, given, owner] : parameters) {
    if (!given || owner == distribution) continue;
    return Invalid(name, ": expected it with the distribution ", kNames[static_cast<int>(owner)],
                   ", got ", kNames[static_cast<int>(distribution)]);
  }
  return absl::OkStatus();
}

struct Fans {
  double in = 1;
  double out = 1;
};

Fans FansOf(const TensorSpec& weights, bool outputs_last) {
  if (weights.elements() == 0) return {};
  const auto elements = static_cast<double>(weights.elements());
  if (weights.rank() < 2) return {elements, elements};
  return {elements / static_cast<double>(weights.dim(outputs_last ? -1 : 0)),
          elements / static_cast<double>(weights.dim(outputs_last ? -2 : 1))};
}

}  // namespace

absl::StatusOr<Kernel> Bind(const v1::RandomOp& op, Binder& binder) {
  TD_ASSIGN_OR_RETURN(const TensorSpec spec, ReadSpec(op));
  TD_ASSIGN_OR_RETURN(RandomRule rule, ReadCoin(op));
  rule.distribution = Distribution::kUniform;
  TD_RETURN_IF_ERROR(ReadEnum("distribution", op.distribution(), rule.distribution));
  TD_RETURN_IF_ERROR(RefuseOtherParameters(op, rule.distribution));
  if (op.has_low()) rule.low = op.low();
  if (op.has_high()) rule.high = op.high();
  if (op.has_mean()) rule.mean = op.mean();
  if (op.has_stddev()) rule.stddev = op.stddev();
  if (rule.distribution == Distribution::kUniform) {
    if (!IsFloat(spec.dtype()) && !op.has_high()) {
      return Invalid("high: expected a bound for ", DTypeName(spec.dtype()), ", got none");
    }
    TD_RETURN_IF_ERROR(CheckUniform(rule, spec.dtype()));
  }
  if (rule.distribution == Distribution::kNormal) {
    TD_RETURN_IF_ERROR(CheckNormal(rule, spec.dtype()));
  }
  if (op.has_fractional_bits()) {
    if (op.fractional_bits() < 0 || op.fractional_bits() > 64) {
      return Invalid("fractional_bits: expected from 0 to 64, got ", op.fractional_bits());
    }
    rule.fractional_bits = op.fractional_bits();
  }
  return BindRule(binder, rule, spec);
}

absl::StatusOr<Kernel> Bind(const v1::InitializeOp& op, Binder& binder) {
  TD_ASSIGN_OR_RETURN(const TensorSpec spec, ReadSpec(op));
  TD_RETURN_IF_ERROR(RequiredEnum<int>("initializer", op.initializer()).status());
  bool outputs_last = false;
  TD_RETURN_IF_ERROR(ReadEnum("layout", op.layout(), outputs_last));
  if (op.initializer() <= v1::INITIALIZER_ONES) {
    const Scalar value = op.initializer() == v1::INITIALIZER_ONES ? 1 : 0;
    TD_ASSIGN_OR_RETURN(const TensorView* out, binder.Result(spec));
    return [=](Context& context) { return kernels::Cast(context, value, *out); };
  }
  TD_RETURN_IF_ERROR(CheckFloatType("dtype", spec.dtype()));
  // The rest come in pairs, normal first: LeCun, Xavier, He.
  const int choice = op.initializer() - v1::INITIALIZER_LECUN_NORMAL;
  const Fans fans = FansOf(spec, outputs_last);
  const double variance =
      std::array{1 / fans.in, 2 / (fans.in + fans.out), 2 / fans.in}[choice / 2];
  const double bound = std::sqrt(3 * variance);
  return BindRule(binder,
                  {.distribution = choice % 2 == 0 ? Distribution::kNormal : Distribution::kUniform,
                   .seed = op.seed(),
                   .low = -bound,
                   .high = bound,
                   .stddev = std::sqrt(variance)},
                  spec);
}

absl::StatusOr<Kernel> Bind(const v1::DropoutMaskOp& op, Binder& binder) {
  TD_ASSIGN_OR_RETURN(const TensorSpec spec, ReadSpec(op));
  TD_RETURN_IF_ERROR(CheckFloatType("dtype", spec.dtype()));
  TD_ASSIGN_OR_RETURN(RandomRule rule, ReadCoin(op));
  if (rule.probability == 1) return Invalid("probability: expected a number below 1, got 1");
  rule.hit = 0;
  rule.miss = 1 / (1 - rule.probability);
  TD_RETURN_IF_ERROR(CheckFits("1 / (1 - probability)", rule.miss, spec.dtype()));
  return BindRule(binder, rule, spec);
}

absl::StatusOr<Kernel> Bind(const v1::ZoneoutMaskOp& op, Binder& binder) {
  TD_ASSIGN_OR_RETURN(const TensorSpec spec, ReadSpec(op));
  TD_ASSIGN_OR_RETURN(const RandomRule rule, ReadCoin(op));
  RandomRule opposite = rule;
  std::swap(opposite.hit, opposite.miss);
  TD_ASSIGN_OR_RETURN(const TensorView* mask, binder.Output({"mask", spec.dtype(), spec.shape()}));
  TD_ASSIGN_OR_RETURN(const TensorView* complement,
                      binder.Output({"complement", spec.dtype(), spec.shape()}));
  return [=](Context& context) -> absl::Status {
    TD_RETURN_IF_ERROR(kernels::FillRandom(context, rule, *mask));
    return kernels::FillRandom(context, opposite, *complement);
  };
}

}  // namespace tensord::engine
