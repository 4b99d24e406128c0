// The function objects behind create.h.
#pragma once

#include <numbers>

#include "tensord/kernels/create/create.h"
#include "tensord/kernels/elements/map.h"

namespace tensord::kernels {

template <typename C>
struct LinearElement {
  using Compute = C;

  TD_PORTABLE C operator()(int64_t index) const {
    C value = offset;
    for (int axis = rank - 1; axis > 0; --axis) {
      value = Plus(value, Times(coefficients[axis], static_cast<C>(dims[axis].Peel(index))));
    }
    return Plus(value, Times(coefficients[0], static_cast<C>(index)));
  }

  C offset;
  int rank;
  C coefficients[kMaxRank];
  Divisor dims[kMaxRank];
};

// Philox4x32-10 (Salmon et al., 2011), on the counter {low half, high half, stream, 0}.
TD_PORTABLE Vec4<uint32_t> Philox(uint64_t seed, uint64_t counter, uint32_t stream) {
  Vec4<uint32_t> state = {static_cast<uint32_t>(counter), static_cast<uint32_t>(counter >> 32),
                          stream, 0};
  auto key_low = static_cast<uint32_t>(seed);
  auto key_high = static_cast<uint32_t>(seed >> 32);
  for (int round = 0; round < 10; ++round) {
    const uint64_t first = uint64_t{0xD2511F53} * state[0];
    const uint64_t second = uint64_t{0xCD9E8D57} * state[2];
    state = {
        static_cast<uint32_t>(second >> 32) ^ state[1] ^ key_low, static_cast<uint32_t>(second),
        static_cast<uint32_t>(first >> 32) ^ state[3] ^ key_high, static_cast<uint32_t>(first)};
    key_low += 0x9E3779B9;
    key_high += 0xBB67AE85;
  }
  return state;
}

// The r-th Vec4 of the output uses Philox counter r. A double takes its low bits from stream 1.
template <typename C>
struct RandomFunction {
  using Compute = C;
  static constexpr int kInputs = 0;

  TD_PORTABLE Vec4<C> operator()(int64_t first, const Vec4<C>* /*inputs*/) const {
    const Vec4<C> values = Draw(static_cast<uint64_t>(first) / kVecSize);
    if (grid == 0) return values;
    return MakeVec4([&](int i) {
      const C scaled = values[i] * grid;
      return IsInfinite(scaled) ? values[i] : std::trunc(scaled) / grid;
    });
  }

  TD_PORTABLE Vec4<C> Draw(uint64_t counter) const {
    const Vec4<uint32_t> bits = Philox(seed, counter, 0);
    if (distribution == Distribution::kBernoulli) {
      return MakeVec4([&](int i) { return bits[i] < threshold ? hit : miss; });
    }
    // `unit` is in [0, 1), and `positive` in (0, 1] with finer steps near 0.
    Vec4<C> unit;
    Vec4<C> positive;
    if constexpr (std::is_same_v<C, float>) {
      unit = MakeVec4([&](int i) { return static_cast<float>(bits[i] >> 8) * 0x1p-24F; });
      positive = MakeVec4([&](int i) { return static_cast<float>(bits[i]) * 0x1p-32F + 0x1p-33F; });
    } else {
      const Vec4<uint32_t> more = Philox(seed, counter, 1);
      unit = MakeVec4([&](int i) {
        return static_cast<double>(uint64_t{bits[i]} << 21 | more[i] >> 11) * 0x1p-53;
      });
      positive = MakeVec4([&](int i) { return unit[i] + 0x1p-53; });
    }
    if (distribution == Distribution::kUniform) {
      return MakeVec4([&](int i) {
        const C value = Min(offset + scale * unit[i], ceiling);
        return integers ? std::floor(value) : value;
      });
    }
    Vec4<C> normal;
    BoxMuller(positive[0], unit[1], normal[0], normal[1]);
    BoxMuller(positive[2], unit[3], normal[2], normal[3]);
    return normal;
  }

  TD_PORTABLE void BoxMuller(C positive, C unit, C& x, C& y) const {
    const C radius = scale * std::sqrt(-2 * std::log(positive));
    const C angle = (2 * unit - 1) * std::numbers::pi_v<C>;
    x = offset + radius * Cosine(angle);
    y = offset + radius * Sine(angle);
  }

  // From -pi to pi, the GPU's own instructions are within 2^-21.
  static TD_PORTABLE C Sine(C angle) {
#ifdef __CUDA_ARCH__
    if constexpr (std::is_same_v<C, float>) return __sinf(angle);
#endif
    return std::sin(angle);
  }

  static TD_PORTABLE C Cosine(C angle) {
#ifdef __CUDA_ARCH__
    if constexpr (std::is_same_v<C, float>) return __cosf(angle);
#endif
    return std::cos(angle);
  }

  Distribution distribution;
  uint64_t seed;
  C offset;
  C scale;
  C ceiling;  // The highest uniform value that is still below the bound once it is stored.
  bool integers;
  uint64_t threshold;
  C hit;
  C miss;
  C grid;  // Steps per unit to truncate to, or 0.
};

struct SequenceElement {
  using Compute = float;

  TD_PORTABLE float operator()(int64_t index) const {
    const int64_t place = row.Peel(index);
    const int64_t from_start = rule.align_end ? row.value() - 1 - place : place;
    return (from_start < lengths[index]) != rule.inverted ? 1 : 0;
  }

  SequenceRule rule;
  Integers lengths;
  Divisor row;
};

struct CheckLength {
  TD_PORTABLE void operator()(int64_t index) const {
    if (lengths[index] < 0 || lengths[index] > longest) fault->Raise(lengths[index]);
  }

  Integers lengths;
  int64_t longest;
  DataFault* fault;
};

// Names from the first release.
template <typename C>
using RandomRun = RandomFunction<C>;

}  // namespace tensord::kernels
