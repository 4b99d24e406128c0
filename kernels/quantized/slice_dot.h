// The dot product of a slice of 32 packed weights with floats, a word of weights at a time. The
// floats are not quantised, so the result is that of the dequantised weights, to rounding.
#pragma once

#include <cstring>

#include "tensord/core/packed.h"
#include "tensord/kernels/quantized/quantized.h"

namespace tensord::kernels {

inline constexpr int kSlice = 32;
inline constexpr int kSliceRuns = kSlice / kRun;

// `bytes` is a multiple of `kAlignment`, which is 2 or 16.
template <int kAlignment, int kCount>
TD_PORTABLE void LoadWords(const uint8_t* bytes, uint32_t (&words)[kCount]) {
#ifdef __CUDA_ARCH__
  if constexpr (kAlignment == 16) {
#pragma unroll
    for (int i = 0; i < kCount; ++i)
      words[i] = Run<uint32_t>(reinterpret_cast<const Run<uint32_t>*>(bytes)[i / kRun])[i % kRun];
  } else {
    // The word after the last may be past the weights, but it is within the shared memory.
    const int odd = reinterpret_cast<uintptr_t>(bytes) & 2;
    const auto* aligned = reinterpret_cast<const uint32_t*>(bytes - odd);
#pragma unroll
    for (int i = 0; i < kCount; ++i)
      words[i] = __funnelshift_r(aligned[i], aligned[i + 1], 8 * odd);
  }
#else
  std::memcpy(words, bytes, sizeof(words));
#endif
}

TD_PORTABLE float LoadScale(const uint8_t* bytes) {
  return Widen<float>(F16{*reinterpret_cast<const uint16_t*>(bytes)});
}

// Byte i of `word`, less `bias`. Putting it under the exponent of 2^23 spares a slow conversion.
TD_PORTABLE float ByteLess(uint32_t word, int i, float bias) {
#ifdef __CUDA_ARCH__
  return __uint_as_float(__byte_perm(word, 0x4B000000, 0x7440 + i)) - (0x1p23F + bias);
#else
  return static_cast<float>(static_cast<int>(word >> 8 * i & 0xFF)) - bias;
#endif
}

// Adds four products. A GPU keeps fewer separate sums than a CPU's vector has.
struct SliceSum {
  TD_PORTABLE void Add(const Run<float>& weights, const Run<float>& x) {
    for (int i = 0; i < kRun; ++i) {
#ifdef __CUDA_ARCH__
      sums[i % 2] = fmaf(weights[i], x[i], sums[i % 2]);
#else
      sums[i] += weights[i] * x[i];
#endif
    }
  }

  TD_PORTABLE void AddBytes(uint32_t word, float bias, const Run<float>& x) {
    Add(MakeRun([&](int i) { return ByteLess(word, i, bias); }), x);
  }

  TD_PORTABLE float Total() const {
#ifdef __CUDA_ARCH__
    return sums[0] + sums[1];
#else
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
#endif
  }

  Run<float> sums = {};
};

// `slice` counts from `row`, which is the start of a block. `x_sum` is the sum of `x`. For the
// types that take scales, the caller applies the scale.
template <DType kType>
TD_PORTABLE float DotSlice(const uint8_t* row, unsigned slice, const Run<float> (&x)[kSliceRuns],
                           float x_sum) {
  constexpr uint32_t kLow = 0x0F0F0F0F;
  constexpr uint32_t kSigns = 0x80808080;
  constexpr unsigned kSlicesPerBlock = CeilDiv(BlockElements(kType), kSlice);
  constexpr size_t kStep = BytesOf(kType, int64_t{kSlice} * kSlicesPerBlock);
  const uint8_t* block = row + slice / kSlicesPerBlock * kStep;
  [[maybe_unused]] const unsigned part = slice % kSlicesPerBlock;
  SliceSum sum;
  if constexpr (kType == DType::kQ4_0) {
    uint32_t words[4];
    LoadWords<2>(block + 2, words);
    for (int i = 0; i < 4; ++i) {
      sum.AddBytes(words[i] & kLow, 8, x[i]);
      sum.AddBytes(words[i] >> 4 & kLow, 8, x[4 + i]);
    }
    return LoadScale(block) * sum.Total();
  } else if constexpr (kType == DType::kQ8_0 || kType == DType::kI8) {
    constexpr int kHeader = kStep - kSlice;
    uint32_t words[8];
    LoadWords<kHeader == 0 ? 16 : 2>(block + kHeader, words);
    for (int i = 0; i < 8; ++i) sum.AddBytes(words[i] ^ kSigns, 128, x[i]);
    return kHeader == 0 ? sum.Total() : LoadScale(block) * sum.Total();
  } else if constexpr (kType == DType::kQ4_K) {
    uint32_t words[8];
    LoadWords<16>(block + (16 + part / 2 * 32), words);
    for (int i = 0; i < 8; ++i) sum.AddBytes(words[i] >> (part % 2 * 4) & kLow, 0, x[i]);
    const Q4KFactors factors = Q4KFactorsOf(block, static_cast<int>(part));
    return LoadScale(block) * static_cast<float>(factors.scale) * sum.Total() -
           LoadScale(block + 2) * static_cast<float>(factors.minimum) * x_sum;
  } else if constexpr (kType == DType::kQ6_K) {
    uint32_t low[8];
    uint32_t high[8];
    LoadWords<2>(block + (part / 4 * 64 + part % 2 * 32), low);
    LoadWords<2>(block + (128 + part / 4 * 32), high);
    SliceSum later;
    for (int i = 0; i < 8; ++i) {
      const uint32_t top = std::rotl(high[i], static_cast<int>(4 - part % 4 * 2) & 31) & 0x30303030;
      (i < 4 ? sum : later).AddBytes((low[i] >> (part % 4 / 2 * 4) & kLow) | top, 32, x[i]);
    }
    const auto* factors = reinterpret_cast<const int8_t*>(block + (192 + part * 2));
    return LoadScale(block + 208) * (static_cast<float>(factors[0]) * sum.Total() +
                                     static_cast<float>(factors[1]) * later.Total());
  } else if constexpr (kType == DType::kI4) {
    uint32_t words[4];
    LoadWords<16>(block, words);
    for (int run = 0; run < kSliceRuns; ++run) {
      const uint32_t biased = words[run / 2] ^ 0x88888888;
      const auto weight = [&](int i) {
        return ByteLess(biased >> (i % 2 == 0 ? 4 : 0) & kLow, run % 2 * 2 + i / 2, 8);
      };
      sum.Add(MakeRun(weight), x[run]);
    }
    return sum.Total();
  } else {
    uint32_t words[16];
    LoadWords<16>(block, words);
    for (int run = 0; run < kSliceRuns; ++run) {
      const auto weight = [&](int i) {
        return static_cast<int16_t>(words[2 * run + i / 2] >> (i % 2 * 16));
      };
      sum.Add(MakeRun([&](int i) { return static_cast<float>(weight(i)); }), x[run]);
    }
    return sum.Total();
  }
}

template <DType kType>
using DTypeConstant = std::integral_constant<DType, kType>;

template <typename Visit>
absl::Status VisitQuantized(DType dtype, const Visit& visit) {
  using enum DType;
  if (dtype == kQ4_0) return visit(DTypeConstant<kQ4_0>());
  if (dtype == kQ8_0) return visit(DTypeConstant<kQ8_0>());
  if (dtype == kQ4_K) return visit(DTypeConstant<kQ4_K>());
  if (dtype == kQ6_K) return visit(DTypeConstant<kQ6_K>());
  if (dtype == kI4) return visit(DTypeConstant<kI4>());
  return dtype == kI8 ? visit(DTypeConstant<kI8>()) : visit(DTypeConstant<kI16>());
}

TD_PORTABLE void FinishProduct(const PackedProduct& product, int64_t place, float dot) {
  const float kept = product.beta != 0 ? product.beta * product.out.Load<float>(place) : 0;
  product.out.Store(place, product.alpha * dot + kept);
}

absl::Status MultiplyPackedCuda(Context& context, const PackedProduct& product);

}  // namespace tensord::kernels
