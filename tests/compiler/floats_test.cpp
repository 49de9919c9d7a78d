#include "compiler/floats.h"
#include "tuner/testbed/buffer.h"

#include <cmath>
#include <gmock/gmock.h>

namespace moejit::compiler {
namespace {

constexpr std::array kNarrowFloats{DType::BF16, DType::F16, DType::E4M3};

TEST(Floats, RoundToTheNearestAndTiesToEven) {
  for (const DType dtype : kNarrowFloats)
    for (const std::uint32_t sign : {0U, 1U << (8 * sizeOf(dtype) - 1)})
      for (std::uint32_t bits = sign; std::isfinite(decodeFloat(dtype, bits + 1)); ++bits) {
        const float near = decodeFloat(dtype, bits), far = decodeFloat(dtype, bits + 1);
        const float tie = near + (far - near) / 2;
        ASSERT_EQ(encodeFloat(dtype, near), bits);
        ASSERT_EQ(encodeFloat(dtype, std::nextafter(tie, near)), bits);
        ASSERT_EQ(encodeFloat(dtype, tie), bits + bits % 2);
        ASSERT_EQ(encodeFloat(dtype, std::nextafter(tie, far)), bits + 1);
      }
}

TEST(Floats, OverflowToInfinityExceptInE4m3) {
  using tuner::rounded;
  EXPECT_EQ(rounded(DType::F16, 65519), 65504);
  EXPECT_EQ(rounded(DType::F16, 65520), INFINITY);
  for (const DType dtype : kNarrowFloats) {
    const float largest = dtype == DType::E4M3 ? 448 : INFINITY;
    EXPECT_EQ(rounded(dtype, std::numeric_limits<float>::max()), largest);
    EXPECT_EQ(rounded(dtype, -INFINITY), -largest);
    EXPECT_EQ(rounded(dtype, std::numeric_limits<float>::denorm_min()), 0);
    EXPECT_TRUE(std::isnan(rounded(dtype, NAN)));
  }
}

} // namespace
} // namespace moejit::compiler
