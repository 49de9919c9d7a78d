// Configs drawn at random from the whole space, on ragged layers, against a plain reference.

#include "runtime/jit/code_path.h"
#include "runtime/jit/sources.h"
#include "runtime/selection/ranking.h"
#include "runtime/variants/registry.h"
#include "tests/simulator/simulator.h"
#include "tests/support.h"
#include "tuner/testbed/accuracy.h"

#include <fmt/ranges.h>

namespace moejit::tests {
namespace {

using namespace runtime;

template <typename Value>
Value pick(const std::vector<Value> &values, tuner::Random &random) {
  return values[random() % values.size()];
}

Layer drawLayer(const std::string &format, tuner::Random &random) {
  Layer layer =
      makeLayer(format, pick<int>({3, 4, 5, 40, 70}, random), pick<int>({1, 2, 3}, random),
                pick<int>({208, 232, 512, 592}, random), pick<int>({80, 88, 160, 256, 320}, random));
  layer.routerWeight =
      pick<RouterWeight>({RouterWeight::OnOutput, RouterWeight::OnInput, RouterWeight::None}, random);
  layer.ids = pick<DType>({DType::I32, DType::I64}, random);
  layer.globalExperts = random() % 3 == 0 ? layer.experts + 2 : 0;
  layer.activation =
      activationOf(pick<std::string>({"silu", "silu", "gelu", "swigluoai", "swiglustep", "gelu_tanh_no_mul",
                                      "def activation(gate, up):\n    return tanh(gate) * up + 0.25\n"},
                                     random));
  layer.w1Bias = pick<std::optional<DType>>({{}, {}, DType::F32, layer.activations}, random);
  layer.w2Bias = pick<std::optional<DType>>({{}, {}, DType::F32, layer.activations}, random);
  layer.scaleAlignment = pick<int>({16, 16, 16, 1}, random);
  layer.w1Alignment = pick<int>({16, 16, 16, 8}, random);
  if (layer.quantizes() && !layer.staticInputScale) {
    layer.powerOfTwoScales |= random() % 4 == 0;
    if (random() % 4 == 0 && layer.format().isW8A8())
      layer.input = layer.blockColumns > 0 ? Input::ScaledGroups : Input::ScaledRows;
  }
  return layer;
}

/// Empty if no draw can run.
Config drawConfig(const Layer &layer, const std::vector<std::string> &variant, tuner::Random &random) {
  constexpr int kDraws = 300;
  constexpr std::array kNeedTheSort{"BULK", "CLUSTER", "HEIGHTS", "PREFETCH", "TICKETS"};
  Config config;
  for (const std::string &name : variant) {
    const auto tunables = tunablesOf(layer, name);
    KernelConfig &kernel = config.emplace_back(KernelConfig{name, {}});
    int draws = 0;
    std::string reason;
    do {
      if (++draws > kDraws)
        return {};
      for (const auto &[tunable, choices] : tunables)
        kernel.tunables[tunable] =
            config.size() > 1 && isShared(tunable) ? config.front().tunables[tunable] : pick(choices, random);
      if (config.size() == 1 && !kernel("SORTED", 1))
        kernel.tunables["BLOCK_M"] = layer.experts > 64 ? 8 : pick<std::int64_t>({8, 16}, random);
      if (!kernel("SORTED", 1))
        for (const auto &[tunable, choices] : tunables)
          if (std::ranges::count(kNeedTheSort, tunable) > 0)
            kernel.tunables[tunable] = choices.front();
      if (config.size() == 1 && kernel("SORTED"))
        kernel.tunables["QUANTIZES"] = false;
      reason = whyInvalid(layer, kernel);
      // A rule or the GPU's size may stand in the way, but not a mistake inside a template's function.
      EXPECT_THAT(reason, testing::Not(testing::HasSubstr("called from")));
    } while (!reason.empty());
  }
  return config;
}

/// Where the kernels run: in the interpreter, on the GPU, or as an architecture's PTX in the simulator.
using Case = std::tuple<std::string, std::string, int>;
class DrawnConfigs : public testing::TestWithParam<Case> {};

TEST_P(DrawnConfigs, MatchTheReference) {
  const auto &[place, format, draw] = GetParam();
  const int device = place == "gpu" ? 0 : kCpu;
  SKIP_WITHOUT_GPU(device);
  std::optional<simulator::Scope> simulated;
  if (place.starts_with("sm_"))
    simulated.emplace(/*seed=*/draw);
  const std::string seed = fmt::format("{} {} {}", place, format, draw);
  std::seed_seq sequence(seed.begin(), seed.end());
  tuner::Random random(sequence);
  // Half of the draws go to the first variant, which has the most tunables, and which every layer can run.
  const size_t turn = draw + format.size() + place.size();
  const Variant *variant = variants().at(turn % 2 == 0 ? 0 : 1 + turn / 2 % (variants().size() - 1));
  Layer layer;
  Config config;
  for (int attempt = 0; config.empty(); ++attempt) {
    ASSERT_LT(attempt, 50) << "no config can run";
    layer = drawLayer(format, random);
    layer.target = simulated ? &compiler::targetNamed(place) : gpuOf(device).target;
    if (rankKernels({layer, typicalGpu(*layer.target)}, 1, {variant->kernels().front(), {}}).empty())
      variant = variants().front();
    config = drawConfig(layer, variant->kernels(), random);
  }
  SCOPED_TRACE(describe(layer) + ": " + describe(config));
  const Plan plan(layer, config, device);
  tuner::Testbed testbed(layer, device);
  // A GPU also gets enough tokens for each block to take several items.
  const std::int64_t many =
      config.front()("SORTED") ? std::stoi(environment("MOEJIT_TEST_TOKENS").value_or("20000")) : 300;
  for (const std::int64_t tokens :
       {std::int64_t{1}, 3 * config.front()("BLOCK_M", 2) + 5, device == kCpu ? 2 : many}) {
    testbed.setTokens(tokens);
    EXPECT_LT(testbed.error(plan), testbed.tolerance()) << tokens << " tokens";
    if (device != kCpu) {
      EXPECT_EQ(testbed.difference(plan, plan), 0) << tokens << " tokens";
    }
  }
  EXPECT_EQ(tuner::AccuracyRule(layer, device).violationBy(plan), "");
}

TEST(TwoBlocksPerSm, RunTheWidestProducts) {
  const simulator::Scope simulated;
  const Layer layer = makeLayer("bf16", 2, 1, 256, 128);
  const Config config = parseConfig(layer, "gate_up(BLOCKS_PER_SM=2 BLOCK_M=256 BLOCK_N=32 BLOCK_K=64) "
                                           "down(BLOCKS_PER_SM=2 BLOCK_N=64 BLOCK_K=64)");
  ASSERT_EQ(whyInvalid(layer, config), "");
  EXPECT_NO_THROW(slowedKernels(layer, config)); // It assembles them.
  tuner::Testbed testbed(layer, kCpu);
  testbed.setTokens(400);
  EXPECT_LT(testbed.error(Plan(layer, config, kCpu)), testbed.tolerance());
}

/// Too many rules stand in the way of some tunables for a draw to reach them often.
class ChosenConfigs : public testing::TestWithParam<int> {
protected:
  static void expectRight(const std::string &format, const std::string &text, std::int64_t tokens) {
    const int device = GetParam();
    std::optional<simulator::Scope> simulated;
    if (device == kCpu)
      simulated.emplace();
    const Layer layer = makeLayer(format, 3, 2, 512, 128);
    const Plan plan(layer, parseConfig(layer, text), device);
    tuner::Testbed testbed(layer, device);
    testbed.setTokens(tokens);
    EXPECT_LT(testbed.error(plan), testbed.tolerance())
        << format << " " << text << ", " << tokens << " tokens";
  }

  void SetUp() override {
    SKIP_WITHOUT_GPU(GetParam());
    if (!gpuOf(GetParam()).target->wgmma)
      GTEST_SKIP() << "needs Hopper";
  }
};

TEST_P(ChosenConfigs, RunTilesAtEveryHeight) {
  // An expert has about two thirds as many routes as there are tokens.
  for (const std::int64_t tokens : {15, 36, 60, 90, 120})
    expectRight("block128", "gate_up(BLOCK_M=64 SWAP=False HEIGHTS=4 TICKETS=True) down(HEIGHTS=3)", tokens);
}

// Which tile a route lands in differs from run to run, so its result must not depend on the tile's height.
TEST_P(ChosenConfigs, AddALongSumAlikeAtEveryHeight) {
  std::optional<simulator::Scope> simulated;
  if (GetParam() == kCpu)
    simulated.emplace();
  const Layer layer = makeLayer("channel", 1, 1, 1024, 128);
  auto planFor = [&](int heights) {
    const std::string text = fmt::format("gate_up(BLOCK_M=64 BLOCK_N=128 HEIGHTS={}) down()", heights);
    return Plan(layer, parseConfig(layer, text), GetParam());
  };
  tuner::Testbed testbed(layer, GetParam());
  testbed.setTokens(20);
  EXPECT_EQ(testbed.difference(planFor(1), planFor(4)), 0);
}

TEST_P(ChosenConfigs, ShareWeightsInAClusterAndStoreInBulk) {
  for (const std::string format : {"bf16", "int4"})
    expectRight(format,
                "gate_up(BLOCK_M=64 CLUSTER=2 HEIGHTS=2 TICKETS=True PREFETCH=32) "
                "down(BULK=16 TICKETS=True)",
                210);
}

TEST_P(ChosenConfigs, SplitTheDepthInACluster) {
  for (const std::string format : {"bf16", "block128", "int4_zero_points", "mxfp4_w4a8"})
    expectRight(format, "gate_up(SORTED=False BLOCK_M=8 SPLIT_K=4) down()", 3);
}

TEST_P(ChosenConfigs, MultiplyFourBitWeightsOnTheCudaCores) {
  for (const std::string format : {"int4", "int4_zero_points", "mxfp4", "mxfp4_f16", "nvfp4", "int4_w4a8"})
    expectRight(format, "gate_up_vector(BLOCK_K=512 RUN=8) down_vector(BLOCK_K=128 RUN=8)", 3);
  expectRight("mxfp4", "gate_up_vector(BLOCK_K=1024 RUN=32) down_vector(BLOCK_N=16 BLOCK_K=128 RUN=32)", 3);
}

INSTANTIATE_TEST_SUITE_P(Hopper, ChosenConfigs, testing::Values(kCpu));
INSTANTIATE_TEST_SUITE_P(Gpu, ChosenConfigs, testing::Values(0));

TEST(QuantizingProducts, NeedNoLaunchBeforeThem) {
  const simulator::Scope simulated;
  for (const std::string format : {"channel", "block32", "block128"})
    for (const std::string text : {"gate_up({}) down()", "fused({})"}) {
      const Layer layer = makeLayer(format, 5, 1, 592, 128);
      const Config config =
          parseConfig(layer, fmt::format(fmt::runtime(text),
                                         "QUANTIZES=True SORTED=False BLOCK_M=8 BLOCK_K=256 H_GROUP=32"));
      EXPECT_EQ(launchesOf(layer, config).size(), config.size());
      tuner::Testbed testbed(layer, kCpu);
      testbed.setTokens(11);
      EXPECT_LT(testbed.error(Plan(layer, config, kCpu)), testbed.tolerance()) << format << " " << text;
    }
}

// Without a fence, a bias lands in its slot while loads of the last one are in flight, in nearly every run.
TEST(GpuRings, TheCopyEngineWaitsForWhatThreadsStillRead) {
  SKIP_WITHOUT_GPU(0);
  if (gpuOf(0).target->sharedKilobytesPerSm < compiler::kHopper.sharedKilobytesPerSm)
    GTEST_SKIP() << "needs Hopper's shared memory";
  Layer layer = makeLayer("f16", 5, 1, 208, 320);
  layer.w1Bias = layer.w2Bias = DType::F16;
  layer.activation = activationOf("swigluoai");
  layer.target = gpuOf(0).target;
  const Plan plan(layer,
                  parseConfig(layer, "fused(SORTED=False BLOCK_M=8 BLOCK_N=32 BLOCK_K=512 DOWN_N=64 "
                                     "BLOCKS_PER_SM=2 STAGES=2 STREAM=False)"),
                  0);
  tuner::Testbed testbed(layer, 0);
  testbed.setTokens(3000);
  for (int run = 0; run < 20; ++run)
    ASSERT_EQ(testbed.difference(plan, plan), 0);
}

// The defaults of whole layers, which test_architectures.py assembles, need not choose these two.
TEST(Architectures, AssembleTheRouterAndTheFusedKernelWithoutSpills) {
  for (const compiler::Target &target : compiler::kTargets) {
    Layer layer = makeLayer("block32", 512, 10, 2560, 160);
    layer.target = &target;
    const Config fused = defaultConfig({layer, typicalGpu(target), 256}, {{"fused", {}}});
    EXPECT_EQ(slowdownIn(programOf(layer, fused.at(0))->binary().log), "") << target.name;
    const Parameters router{{"E", 256},        {"TOPK", 8},      {"GROUPS", 8},
                            {"TOP_GROUPS", 4}, {"BIASED", true}, {"ROWS", 4}};
    EXPECT_EQ(slowdownIn(tileProgram(builtInTemplate("kernels/route"), router, target)->binary().log), "")
        << target.name;
  }
}

// These tiles have no registers for a whole second sum.
TEST(LongSums, LeaveTheTensorCoresInTheLargestTiles) {
  const simulator::Scope simulated;
  const Layer layer = makeLayer("channel", 1, 1, 2080, 64);
  tuner::AccuracyRule accuracy(layer, kCpu);
  for (const std::string text : {"BLOCK_M=144 BLOCK_N=128 WARPGROUPS=2", "BLOCK_M=160 TEAMS=2 OVERLAP=2",
                                 "BLOCK_M=192 BLOCK_N=64 SWAP=False", "BLOCK_M=256 BLOCK_N=96 WARPGROUPS=2"})
    EXPECT_EQ(
        accuracy.violationBy(Plan(layer, parseConfig(layer, "gate_up(" + text + ") down(BLOCK_N=64)"), kCpu)),
        "")
        << text;
}

TEST(AccuracyRule, NoticesALongSumThatStaysInTheTensorCores) {
  const simulator::Scope simulated;
  static compiler::Target trusting = compiler::kHopper;
  trusting.truncatesFp8Sums = false;
  Layer layer = makeLayer("channel", 1, 1, 2080, 64);
  layer.target = &trusting;
  const Plan plan(layer, parseConfig(layer, "gate_up() down()"), kCpu);
  EXPECT_THAT(tuner::AccuracyRule(layer, kCpu).violationBy(plan), testing::HasSubstr("products of one sign"));
}

TEST(AccuracyRule, NoticesScalesThatAreCoarserThanTheFormats) {
  const Layer layer = makeLayer("int8_block128", 1, 1, 512, 128);
  Layer coarse = layer;
  coarse.powerOfTwoScales = true;
  const Plan plan(coarse, parseConfig(coarse, "gate_up() down()"), kCpu);
  EXPECT_THAT(tuner::AccuracyRule(layer, kCpu).violationBy(plan), testing::HasSubstr("an outlier channel"));
}

auto casesOf(const std::vector<std::string> &places, int draws) {
  // A longer run draws more.
  const int factor = std::stoi(environment("MOEJIT_TEST_DRAWS").value_or("1"));
  return testing::Combine(testing::ValuesIn(places), testing::ValuesIn(formatNames()),
                          testing::Range(0, draws * factor));
}

std::string nameOfCase(const testing::TestParamInfo<Case> &info) {
  return fmt::format("{}", fmt::join(info.param, "_"));
}

INSTANTIATE_TEST_SUITE_P(Interpreter, DrawnConfigs, casesOf({"cpu"}, 4), nameOfCase);
INSTANTIATE_TEST_SUITE_P(Hopper, DrawnConfigs, casesOf({"sm_90a"}, 2), nameOfCase);
INSTANTIATE_TEST_SUITE_P(Blackwell, DrawnConfigs, casesOf({"sm_100a", "sm_120a"}, 2), nameOfCase);
INSTANTIATE_TEST_SUITE_P(Portable, DrawnConfigs, casesOf({"sm_80", "sm_89", "sm_100", "sm_120"}, 1),
                         nameOfCase);
INSTANTIATE_TEST_SUITE_P(Gpu, DrawnConfigs, casesOf({"gpu"}, 12), nameOfCase);

} // namespace
} // namespace moejit::tests
