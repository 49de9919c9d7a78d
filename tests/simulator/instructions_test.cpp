// Instructions that the templates use little or not at all, against values worked out from the PTX ISA.

#include "compiler/floats.h"
#include "tests/simulator/harness.h"
#include "tests/simulator/numbers.h"

#include <cmath>
#include <numeric>
#include <random>

namespace moejit::tests {
namespace {

TEST(SimulatedInstructions, GiveTheDocumentedValues) {
  struct Case {
    std::string instruction; ///< Sets %r0 from %r1, %r2 and %r3.
    Words inputs;
    std::uint32_t result;
  };
  const std::vector<Case> cases{
      {"prmt.b32 %r0, %r1, %r2, 0x9F50", {0x33221100, 0xF7665544}, 0x00FF5500},
      {"lop3.b32 %r0, %r1, %r2, %r3, 0xEA", {0x1234, 0x0F0F, 0x6400}, 0x6604},
      {"bfe.s32 %r0, %r1, 4, 4", {0x1A5}, 0xFFFFFFFA},
      {"bfe.s32 %r0, %r1, 28, 8", {0x90000000}, 0xFFFFFFF9},
      {"bfe.u32 %r0, %r1, 28, 8", {0x90000000}, 9},
      {"bfi.b32 %r0, %r1, %r2, 8, 4", {0xAB, 0xFFFF}, 0xFBFF},
      {"shf.l.wrap.b32 %r0, %r1, %r2, 36", {0xA0000000, 1}, 0x1A},
      {"shf.r.clamp.b32 %r0, %r1, %r2, 36", {5, 6}, 6},
      {"shr.s32 %r0, %r1, 70", {0x80000000}, 0xFFFFFFFF},
      {"brev.b32 %r0, %r1", {6}, 0x60000000},
      {"mul.hi.s32 %r0, %r1, %r2", {0x80000000, 6}, 0xFFFFFFFD},
      {"add.s16x2 %r0, %r1, %r2", {0x0001FFFF, 0x00020002}, 0x00030001},
      {"dp4a.s32.u32 %r0, %r1, %r2, %r3", {0x02FF, 0x03FF, 1000}, 751},
      {"sub.f16x2 %r0, %r1, %r2", {0x640F6400, 0x64086408}, 0x4700C800},
      {"fma.rn.bf16x2 %r0, %r1, %r2, %r3", {0x43054300, 0x3F804000, 0xC3083F80}, 0xC0404380},
      {"max.NaN.f32 %r0, %r1, %r2", {0x7FC00000, 0}, 0x7FFFFFFF},
      {"min.f32 %r0, %r1, %r2", {0, 0x80000000}, 0x80000000},
      {"cvt.rn.f16x2.f32 %r0, %r1, %r2", {0x3F800000, 0x47800000}, 0x3C007C00},
      {"cvt.rz.f16x2.f32 %r0, %r1, %r2", {0x3F801FFF, 0x47800000}, 0x3C007BFF},
      {"cvt.rni.s8.f32 %r0, %r1", {0xC3480000}, 0xFFFFFF80},
      {"cvt.rni.s32.f32 %r0, %r1", {0x40200000}, 2},
      {"cvt.sat.s8.s32 %r0, %r1", {300}, 127},
      {"cvt.rn.f32.s32 %r0, %r1", {0x01000003}, 0x4B800002},
      {"cp.async.ca.shared.global [%s], [%in], 4, %r2; cp.async.wait_all; ld.shared.b32 %r0, [%s]",
       {0x11223344, 1},
       0x44}};
  for (auto [instruction, inputs, result] : cases) {
    inputs.resize(4);
    const std::string body =
        "ld.global.v4.b32 {%r1, %r2, %r3, %r4}, [%in];" + instruction + "; st.global.b32 [%out], %r0;";
    EXPECT_EQ(simulate(body, inputs)[0], result) << instruction;
  }
}

TEST(SimulatedInstructions, RoundAsTheInterpreterDoes) {
  for (const auto &[dtype, type] :
       {std::pair(DType::F16, simulator::kF16), std::pair(DType::BF16, simulator::kBf16),
        std::pair(DType::E4M3, simulator::kE4m3)})
    for (std::uint32_t code = 0; code + 1 < 1U << type.bits; ++code) {
      const float value = compiler::decodeFloat(dtype, code),
                  tie = std::midpoint(value, compiler::decodeFloat(dtype, code + 1));
      ASSERT_TRUE(std::isnan(value) ? std::isnan(type.decode(code)) : type.decode(code) == value) << code;
      for (const float x : {value, tie, std::nextafter(tie, 0.0F), 1.5F * value})
        ASSERT_TRUE(std::isnan(x) || type.encode(x, simulator::Rounding::Nearest, dtype == DType::E4M3) ==
                                         compiler::encodeFloat(dtype, x))
            << x;
    }
}

/// 64 rows of A and then 8 of B, each 32 bytes of small integers. In memory, each 8 rows have their first
/// halves and then their second ones, which makes 8 x 8 matrices for `ldmatrix` and `wgmma` alike.
class SimulatedProducts : public testing::TestWithParam<DType> {
protected:
  static constexpr int kRows = 72;

  SimulatedProducts() {
    std::mt19937 random(0);
    for (int row = 0; row < kRows; ++row)
      for (int byte = 0; byte < 32; byte += sizeOf(GetParam())) {
        const int value = values[row].emplace_back(static_cast<int>(random() % 15) - 7);
        const int at = (row / 8 * 256) + (byte / 16 * 128) + (row % 8 * 16) + (byte % 16);
        input[at / 4] |= encode(GetParam(), value) << (at % 4 * 8);
      }
  }

  static std::uint32_t encode(DType dtype, int value) {
    return dtype == DType::I32  ? value
           : dtype == DType::I8 ? value & 0xFF
                                : compiler::encodeFloat(dtype, static_cast<float>(value));
  }

  /// `product` finds A's fragment in %r4 to %r7 and B's in %r8 and %r9, their descriptors in %d0 and %d1, and
  /// zeros in %r0 to %r3. It is a format, of the depth, the accumulators' type and the operands'.
  void check(const std::string &product) {
    const bool integers = GetParam() == DType::I8;
    std::string body = "mad.lo.u32 %r0, %t, 4, %s;";
    for (int offset = 0; offset < 4 * std::ssize(input); offset += 512)
      body += fmt::format("ld.global.b32 %r1, [%from + {0}]; st.shared.b32 [%r0 + {0}], %r1;", offset);
    body += R"(fence.proxy.async; bar.sync 0; mad.lo.u32 %r0, %t, 16, %s;
      ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%r4, %r6, %r5, %r7}, [%r0];
      and.b32 %r0, %t, 15; mad.lo.u32 %r0, %r0, 16, %s;
      ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%r8, %r9}, [%r0 + 2048];
      shr.u32 %r0, %s, 4; cvt.u64.u32 %d0, %r0; or.b64 %d0, %d0, 0x1000080000; add.u64 %d1, %d0, 128;
      mov.b64 {%r0, %r1}, 0; mov.b64 {%r2, %r3}, 0;)";
    body += fmt::format(fmt::runtime(product), values[0].size(), integers ? "s32" : "f32",
                        integers ? "s8" : nameOf(GetParam()));
    const Words output =
        simulate(body + "mad.wide.u32 %to, %t, 16, %out; st.global.v4.b32 [%to], {%r0, %r1, %r2, %r3};",
                 input, 512, 128);
    for (int i = 0; i < 512; ++i) {
      const int thread = i / 4, row = (thread / 32 * 16) + (thread % 32 / 4) + (i % 4 / 2 * 8),
                column = (thread % 4 * 2) + (i % 2);
      const int sum =
          std::inner_product(values[row].begin(), values[row].end(), values[64 + column].begin(), 0);
      ASSERT_EQ(output[i], encode(integers ? DType::I32 : DType::F32, sum)) << row << ", " << column;
    }
  }

  void checkWarpgroup(const std::string &left, const std::string &transposes) {
    const std::string tail =
        (GetParam() == DType::I8 ? "" : ", 1, 1") + (sizeOf(GetParam()) == 2 ? transposes : "");
    check("wgmma.fence.sync.aligned; wgmma.mma_async.sync.aligned.m64n8k{0}.{1}.{2}.{2} {{%r0, %r1, %r2, "
          "%r3}}, " +
          left + ", %d1, 1" + tail + "; wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;");
  }

  std::array<std::vector<int>, kRows> values;
  Words input = Words(640);
};

TEST_P(SimulatedProducts, ByWarps) {
  check("mma.sync.aligned.m16n8k{0}.row.col.{1}.{2}.{2}.{1} {{%r0, %r1, %r2, %r3}}, {{%r4, %r5, %r6, %r7}}, "
        "{{%r8, %r9}}, {{%r0, %r1, %r2, %r3}};");
}

TEST_P(SimulatedProducts, ByAWarpgroupFromRegisters) { checkWarpgroup("{{%r4, %r5, %r6, %r7}}", ", 0"); }

TEST_P(SimulatedProducts, ByAWarpgroupFromSharedMemory) { checkWarpgroup("%d0", ", 0, 0"); }

INSTANTIATE_TEST_SUITE_P(Types, SimulatedProducts,
                         testing::Values(DType::F16, DType::BF16, DType::E4M3, DType::I8),
                         [](const auto &info) { return std::string(nameOf(info.param)); });

TEST(SimulatedInstructions, LoadAMatrixTransposed) {
  Words matrix(32), transposed(32);
  for (std::uint32_t i = 0; i < 64; ++i) {
    matrix[i / 2] |= i << (i % 2 * 16);
    transposed[i / 2] |= ((i % 8 * 8) + (i / 8)) << (i % 2 * 16);
  }
  constexpr auto kBody = R"(ld.global.b32 %r1, [%from]; mad.lo.u32 %r0, %t, 4, %s; st.shared.b32 [%r0], %r1;
    bar.warp.sync -1; mad.lo.u32 %r0, %t, 16, %s;
    ldmatrix.sync.aligned.m8n8.x1.trans.shared.b16 {%r1}, [%r0]; st.global.b32 [%to], %r1;)";
  EXPECT_EQ(simulate(kBody, matrix, 32, 32), transposed);
}

} // namespace
} // namespace moejit::tests
