#include "tensord/kernels/portable.h"

#include <random>

#include <gtest/gtest.h>

#include "tensord/kernels/elements/walk.h"
#include "tensord/kernels/elementwise/power.h"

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

TEST(PortableTest, UsualPowerIsWithinTwoUlps) {
  std::mt19937 random(1);
  std::uniform_real_distribution<float> spread(-1, 1);
  for (int i = 0; i < 200000; ++i) {
    const float x = std::exp2(spread(random) * (i % 2 == 0 ? 0.6F : 100));
    const float y = spread(random) * 31.9F / std::max(std::abs(std::log2(x)), 1e-3F);
    bool usual = true;
    const float power = kernels::UsualPower(x, y, usual);
    ASSERT_TRUE(usual);
    ASSERT_NEAR(power, std::pow(double{x}, double{y}), 2 * std::ldexp(1, std::ilogb(power) - 23))
        << x << "^" << y;
  }
  for (const float x : {0.0F, -1.0F, 1e-40F, 1e30F, kernels::kInfinity, std::nanf("")}) {
    bool usual = true;
    kernels::UsualPower(x, 0.5F, usual);
    EXPECT_FALSE(usual) << x;
  }
}

TEST(PortableTest, ADivisorAgreesWithDivision) {
  std::mt19937_64 random(2);
  for (int i = 0; i < 100000; ++i) {
    const auto value = static_cast<int64_t>(random() >> (2 + i % 62)) + 1;
    const auto number = static_cast<int64_t>(random() >> (2 + i % 61));
    ASSERT_EQ(kernels::Divisor(value).Divide(number), number / value);
    const auto narrow_value = static_cast<int32_t>(value % INT32_MAX) + 1;
    const int32_t narrow = INT32_MAX / narrow_value * narrow_value - i % 2;
    ASSERT_EQ(kernels::Divisor(narrow_value).DivideNarrow(narrow), narrow / narrow_value);
  }
}

}  // namespace
}  // namespace tensord::kernels
