// Tensors made from a rule.
#pragma once

#include <optional>

#include "tensord/kernels/context.h"
#include "tensord/kernels/elements/source.h"

namespace tensord::kernels {

// `offset` plus each coordinate times its coefficient, in int64_t or double.
absl::Status FillLinear(Context& context, Scalar offset, const std::vector<Scalar>& coefficients,
                        const TensorView& out);

enum class Distribution { kUniform, kNormal, kBernoulli };

struct RandomRule {
  Distribution distribution = Distribution::kUniform;
  uint64_t seed = 0;
  double low = 0;  // Uniform.
  double high = 1;
  double mean = 0;  // Normal.
  double stddev = 1;
  double probability = 0.5;  // Bernoulli: `hit` with this probability, and otherwise `miss`.
  double hit = 1;
  double miss = 0;
  std::optional<int> fractional_bits;
};

absl::Status FillRandom(Context& context, const RandomRule& rule, const TensorView& out);

struct SequenceRule {
  bool inverted;
  bool align_end;
};

// `out` has a row for each length. A length outside the row raises `bad_length`.
absl::Status SequenceMask(Context& context, SequenceRule rule, const TensorView& lengths,
                          DataFault* bad_length, const TensorView& out);

}  // namespace tensord::kernels
