#include "tensord/kernels/portable.h"

#include <gtest/gtest.h>

namespace tensord::kernels {
namespace {

TEST(PortableTest, ExpIsWithinTwoUnitsInTheLastPlace) {
  for (int step = -104'000; step <= 88'700; ++step) {
    const float x = static_cast<float>(step) / 1000;
    const auto exact = static_cast<float>(std::exp(double{x}));
    ASSERT_LE(std::abs(std::bit_cast<int32_t>(Exp(x)) - std::bit_cast<int32_t>(exact)), 2) << x;
  }
  EXPECT_EQ(Exp(0), 1);
  EXPECT_EQ(Exp(-kInfinity), 0);
  EXPECT_EQ(Exp(89), kInfinity);
  EXPECT_EQ(Exp(kInfinity), kInfinity);
  EXPECT_TRUE(std::isnan(Exp(NAN)));
}

TEST(PortableTest, EveryF16HasTheValueOfItsFields) {
  for (uint32_t bits = 0; bits <= 0xFFFF; ++bits) {
    const int exponent = static_cast<int>(bits >> 10 & 31);
    const int fraction = static_cast<int>(bits & 1023);
    const float value = F16ToFloat(bits);
    if (exponent == 31 && fraction != 0) {
      ASSERT_TRUE(std::isnan(value)) << bits;
      continue;
    }
    double size =
        exponent == 0 ? std::ldexp(fraction, -24) : std::ldexp(1024 + fraction, exponent - 25);
    if (exponent == 31) size = INFINITY;
    ASSERT_EQ(value, bits >> 15 != 0 ? -size : size) << bits;
  }
}

TEST(PortableTest, OrderedBitsSortAsFloatsDo) {
  const float rising[] = {-kInfinity, -1, -1e-45F, 0, 1e-45F, 1, kInfinity};
  for (size_t i = 1; i < std::size(rising); ++i) {
    EXPECT_LT(ToOrdered(rising[i - 1]), ToOrdered(rising[i]));
    EXPECT_EQ(FromOrdered(ToOrdered(rising[i - 1])), rising[i - 1]);
  }
  EXPECT_EQ(ToOrdered(-0.0F), ToOrdered(0));
  EXPECT_GT(ToOrdered(-NAN), ToOrdered(kInfinity));
}

}  // namespace
}  // namespace tensord::kernels
