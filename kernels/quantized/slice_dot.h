// The dot product of a slice of 32 packed weights with floats, a word of weights at a time.
#pragma once

#include <cstring>

#include "tensord/core/packed.h"
#include "tensord/kernels/quantized/quantized.h"

namespace tensord::kernels {

inline constexpr int kSlice = 32;
inline constexpr int kSliceVectors = kSlice / kVecSize;

// `bytes` is a multiple of `kAlignment`, which is 2 or 16.
template <int kAlignment, int kCount>
TD_PORTABLE void LoadWords(const uint8_t* bytes, uint32_t (&words)[kCount]) {
#ifdef __CUDA_ARCH__
  if constexpr (kAlignment == 16) {
#pragma unroll
    for (int i = 0; i < kCount; ++i)
      words[i] = Vec4<uint32_t>(
          reinterpret_cast<const Vec4<uint32_t>*>(bytes)[i / kVecSize])[i % kVecSize];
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

// The element of a slice that meets byte i of a type's word `vector`.
template <DType kType>
constexpr int ElementOf(int vector, int i) {
  return kType == DType::kI4 ? vector / 2 * 8 + 2 * i + vector % 2 : vector * kVecSize + i;
}

// A slice of the floats, in the order of the weights' bytes.
template <DType kType>
struct FloatSlice {
  struct Sum {
    TD_PORTABLE void Add(const Vec4<float>& weights, const Vec4<float>& x) {
      for (int i = 0; i < kVecSize; ++i) sums[i] += weights[i] * x[i];
    }
    // Of four signed bytes.
    TD_PORTABLE void Add(uint32_t word, const Vec4<float>& x) {
      Add(MakeVec4([&](int i) {
            return static_cast<float>(static_cast<int32_t>(word << (24 - 8 * i)) >> 24);
          }),
          x);
    }
    TD_PORTABLE float Total() const { return (sums[0] + sums[1]) + (sums[2] + sums[3]); }

    Vec4<float> sums = {};
  };

  TD_PORTABLE explicit FloatSlice(const Vec4<float> (&x)[kSliceVectors]) {
    for (int vector = 0; vector < kSliceVectors; ++vector) {
      vectors[vector] = MakeVec4([&](int i) {
        const int element = ElementOf<kType>(vector, i);
        return x[element / kVecSize][element % kVecSize];
      });
      sum += (x[vector][0] + x[vector][1]) + (x[vector][2] + x[vector][3]);
    }
  }

  Vec4<float> vectors[kSliceVectors];
  float sum = 0;
  float unit = 1;  // Of the vectors.
};

// `slice` counts from `row`, which is the start of a block. For the types that take scales, the
// caller applies the scale. Most levels of under 8 bits are moved to the top of a signed byte, four
// per instruction, and the result is then divided by the power of two that this introduces.
template <DType kType, typename Slice>
TD_PORTABLE float DotSlice(const uint8_t* row, unsigned slice, const Slice& x) {
  constexpr uint32_t kHigh = 0xF0F0F0F0;
  constexpr uint32_t kSigns = 0x80808080;
  constexpr unsigned kSlicesPerBlock = CeilDiv(BlockElements(kType), kSlice);
  constexpr size_t kStep = BytesOf(kType, int64_t{kSlice} * kSlicesPerBlock);
  const uint8_t* block = row + slice / kSlicesPerBlock * kStep;
  [[maybe_unused]] const unsigned part = slice % kSlicesPerBlock;
  typename Slice::Sum sum;
  if constexpr (kType == DType::kQ4_0) {
    uint32_t words[4];
    LoadWords<2>(block + 2, words);
    for (int i = 0; i < 4; ++i) {
      sum.Add((words[i] << 4 & kHigh) ^ kSigns, x.vectors[i]);
      sum.Add((words[i] & kHigh) ^ kSigns, x.vectors[4 + i]);
    }
    return LoadScale(block) * sum.Total() * (x.unit / 16);
  } else if constexpr (kType == DType::kQ8_0 || kType == DType::kI8) {
    constexpr int kHeader = kStep - kSlice;
    uint32_t words[8];
    LoadWords<kHeader == 0 ? 16 : 2>(block + kHeader, words);
    for (int i = 0; i < 8; ++i) sum.Add(words[i], x.vectors[i]);
    return (kHeader == 0 ? sum.Total() : LoadScale(block) * sum.Total()) * x.unit;
  } else if constexpr (kType == DType::kQ4_K) {
    uint32_t header[4];
    uint32_t words[8];
    LoadWords<16>(block, header);
    LoadWords<16>(block + (16 + part / 2 * 32), words);
    for (int i = 0; i < 8; ++i) sum.Add(words[i] >> (part % 2 * 4) & kHigh >> 4, x.vectors[i]);
    // As Q4KFactorsOf has them, without a branch.
    const auto factor = [&](uint32_t own, unsigned half) {
      const unsigned shift = part % 4 * 8;
      const uint32_t later = (header[3] >> (shift + 4 * half) & 15) | (own >> (shift + 2) & 48);
      return static_cast<float>(part < 4 ? own >> shift & 63 : later);
    };
    const auto scale = [&](int shift) {
      return Widen<float>(F16{static_cast<uint16_t>(header[0] >> shift)});
    };
    return scale(0) * factor(header[1], 0) * sum.Total() * x.unit -
           scale(16) * factor(header[2], 1) * x.sum;
  } else if constexpr (kType == DType::kQ6_K) {
    uint32_t low[8];
    uint32_t high[8];
    LoadWords<2>(block + (part / 4 * 64 + part % 2 * 32), low);
    LoadWords<2>(block + (128 + part / 4 * 32), high);
    typename Slice::Sum later;
    for (int i = 0; i < 8; ++i) {
      const uint32_t top = (high[i] << (6 - part % 4 * 2) & 0xC0C0C0C0) ^ kSigns;
      const uint32_t rest = std::rotl(low[i], part % 4 < 2 ? 2 : 30) & 0x3C3C3C3C;
      (i < 4 ? sum : later).Add(top | rest, x.vectors[i]);
    }
    const auto* factors = reinterpret_cast<const int8_t*>(block + (192 + part * 2));
    return LoadScale(block + 208) *
           (static_cast<float>(factors[0]) * sum.Total() +
            static_cast<float>(factors[1]) * later.Total()) *
           (x.unit / 4);
  } else if constexpr (kType == DType::kI4) {
    uint32_t words[4];
    LoadWords<16>(block, words);
    for (int vector = 0; vector < kSliceVectors; ++vector)
      sum.Add(words[vector / 2] << (vector % 2 * 4) & kHigh, x.vectors[vector]);
    return sum.Total() * (x.unit / 16);
  } else {
    uint32_t words[16];
    LoadWords<16>(block, words);
    for (int vector = 0; vector < kSliceVectors; ++vector) {
      const auto weight = [&](int i) {
        return static_cast<int16_t>(words[2 * vector + i / 2] >> (i % 2 * 16));
      };
      sum.Add(MakeVec4([&](int i) { return static_cast<float>(weight(i)); }), x.vectors[vector]);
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

// Names from the first release.
inline constexpr int kSliceRuns = kSliceVectors;

}  // namespace tensord::kernels
