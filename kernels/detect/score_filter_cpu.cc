#include "tensord/kernels/detect/score_filter_cpu.h"

#include <cstring>
#include <type_traits>

// Highway compiles this file once for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tensord/kernels/detect/score_filter_cpu.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tensord::kernels::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

// Positive floats order as their bits do. The bits of a NaN with the sign set are the only
// negative integers above those of -infinity.
template <typename Bits>
int32_t FindBits(const Bits* bits, int32_t count, Bits least, Bits minus_infinity, int32_t* hits) {
  const hn::CappedTag<Bits, 32> tag;
  const hn::RebindToUnsigned<decltype(tag)> unsigned_tag;
  const auto lanes = static_cast<int32_t>(hn::Lanes(tag));
  const auto floor = hn::Set(tag, least);
  const auto last_number = hn::BitCast(unsigned_tag, hn::Set(tag, minus_infinity));
  const auto passing = [&](auto largest, auto largest_unsigned) HWY_ATTR {
    return hn::Or(hn::Not(hn::Lt(largest, floor)),
                  hn::RebindMask(tag, hn::Gt(largest_unsigned, last_number)));
  };
  int32_t found = 0;
  const auto collect = [&](int32_t first) HWY_ATTR {
    const auto values = hn::LoadU(tag, bits + first);
    uint8_t bytes[8] = {};
    hn::StoreMaskBits(tag, passing(values, hn::BitCast(unsigned_tag, values)), bytes);
    uint32_t mask = 0;
    std::memcpy(&mask, bytes, sizeof(mask));
    for (; mask != 0; mask &= mask - 1) hits[found++] = first + std::countr_zero(mask);
  };

  constexpr int kUnroll = 8;
  int32_t i = 0;
  for (; i + kUnroll * lanes <= count; i += kUnroll * lanes) {
    auto largest = hn::LoadU(tag, bits + i);
    auto largest_unsigned = hn::BitCast(unsigned_tag, largest);
    for (int32_t part = lanes; part < kUnroll * lanes; part += lanes) {
      const auto values = hn::LoadU(tag, bits + i + part);
      largest = hn::Max(largest, values);
      largest_unsigned = hn::Max(largest_unsigned, hn::BitCast(unsigned_tag, values));
    }
    if (hn::AllFalse(tag, passing(largest, largest_unsigned))) continue;
    for (int32_t part = 0; part < kUnroll * lanes; part += lanes) collect(i + part);
  }
  for (; i + lanes <= count; i += lanes) collect(i);
  for (; i < count; ++i) {
    if (bits[i] >= least || (bits[i] < 0 && bits[i] > minus_infinity)) hits[found++] = i;
  }
  return found;
}

int32_t FindScores(const Floats& scores, int64_t first, int32_t count, int32_t least,
                   int32_t* hits) {
  if (scores.dtype == DType::kF32) {
    return FindBits(static_cast<const int32_t*>(scores.data) + first, count, least,
                    std::bit_cast<int32_t>(-kInfinity), hits);
  }
  return FindBits(static_cast<const int16_t*>(scores.data) + first, count,
                  static_cast<int16_t>(Max<int32_t>(least, INT16_MIN)),
                  static_cast<int16_t>(scores.dtype == DType::kF16 ? 0xFC00 : 0xFF80), hits);
}

}  // namespace tensord::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensord::kernels {
namespace {

HWY_EXPORT(FindScores);

int32_t LeastBits(const Floats& scores, float min_score) {
  if (min_score <= 0) return INT32_MIN;
  if (scores.dtype == DType::kF32) return std::bit_cast<int32_t>(min_score);
  uint16_t failing = 0;  // Ends as the largest value below the threshold.
  for (uint16_t bit = 0x4000; bit != 0; bit >>= 1) {
    if (scores.Widen(failing | bit) < min_score) failing |= bit;
  }
  return failing + 1;
}

}  // namespace

ScoreFilter::ScoreFilter(const Floats& scores, float min_score)
    : scores_(scores), least_bits_(LeastBits(scores, min_score)) {}

int32_t ScoreFilter::Find(int64_t first, int32_t count, int32_t* hits) const {
  return HWY_DYNAMIC_DISPATCH(FindScores)(scores_, first, count, least_bits_, hits);
}

}  // namespace tensord::kernels
#endif  // HWY_ONCE
