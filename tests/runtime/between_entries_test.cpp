// Which shipped table a GPU gets, and which entry a token count gets.

#include "runtime/selection/selector.h"
#include "runtime/variants/cost_model.h"
#include "tests/support.h"

namespace moejit::tests {
namespace {

using namespace runtime;

Layer scout() { return makeLayer("channel", 16, 1, 5120, 1024); }

std::string tableFor(std::string_view gpu) {
  const Selector selector(scout(), gpuNamed(gpu));
  return selector.sourceOf(selector.pointFor(32));
}

TEST(ShippedTables, ServeTheNearestCards) {
  for (const char *name : {"NVIDIA H800", "NVIDIA H800 PCIe", "NVIDIA H100 NVL", "NVIDIA H100 PCIe"})
    EXPECT_THAT(tableFor(name), testing::HasSubstr("NVIDIA_H100_80GB_HBM3")) << name;
  for (const char *name : {"NVIDIA GH200 480GB", "NVIDIA GH200 144G HBM3e", "NVIDIA H200 NVL"})
    EXPECT_THAT(tableFor(name), testing::HasSubstr("NVIDIA_H200,")) << name;
  for (const char *name : {"NVIDIA H20", "NVIDIA H20-3e", "A GPU of the future"})
    EXPECT_EQ(tableFor(name), "the cost model") << name;
}

TEST(CostModel, GivesAnH20ItsClockAndSlowTensorCores) {
  const Gpu h20 = gpuNamed("NVIDIA H20");
  EXPECT_NEAR(h20.cyclesPerMicrosecond, 1750, 250);
  const Layer layer = makeLayer("bf16", 8, 2, 4096, 7168);
  const double flops = 2.0 * 8192 * 2 * static_cast<double>(layer.weightsPerExpert());
  const Config config = parseConfig(layer, "gate_up(BLOCK_M=192 BLOCK_N=128 BLOCK_K=64 WARPGROUPS=2) "
                                           "down(BLOCK_N=256 BLOCK_K=64 WARPGROUPS=2)");
  EXPECT_NEAR(CostModel({layer, h20, 8192}).layerTime(config) * h20.flopsPerMicrosecond / flops, 1, 0.25);
}

TEST(BetweenEntries, TheLowerGivesWayOnceExpertsOutgrowItsTile) {
  const Selector selector(scout(), gpuNamed("NVIDIA H200"));
  std::int64_t previous = 0;
  for (std::int64_t tokens = 256; tokens <= 2048; ++tokens) {
    const Selector::Point point = selector.pointFor(tokens);
    EXPECT_GE(point.tokens, std::exchange(previous, point.tokens)) << tokens;
    if (tokens % 128 == 92) { // Never an entry's own count.
      EXPECT_GE(selector.choose(point).config.front()("BLOCK_M"), tokens / 16) << tokens;
    }
  }
  for (const std::int64_t tokens : {256, 512, 1024, 2048})
    EXPECT_EQ(selector.pointFor(tokens).tokens, tokens);
}

} // namespace
} // namespace moejit::tests
