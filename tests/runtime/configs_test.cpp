// Configs drawn at random from the whole space, on ragged layers, against a plain reference.

#include "runtime/moe/ranking.h"
#include "tests/support.h"
#include "tuner/testbed/testbed.h"

namespace moejit::tests {
namespace {

using namespace runtime;

template <typename Value>
Value pick(const std::vector<Value> &values, tuner::Random &random) {
  return values[random() % values.size()];
}

Layer drawLayer(const std::string &format, tuner::Random &random) {
  Layer layer = makeLayer(format, pick<int>({3, 5}, random), pick<int>({1, 2, 3}, random),
                          pick<int>({208, 512, 592}, random), pick<int>({80, 160, 256, 320}, random));
  layer.weightOnInput = random() % 3 == 0;
  layer.ids = pick<DType>({DType::I32, DType::I64}, random);
  layer.globalExperts = random() % 3 == 0 ? layer.experts + 2 : 0;
  return layer;
}

/// Empty if no draw can run.
Config drawConfig(const Layer &layer, const std::vector<std::string> &variant, tuner::Random &random) {
  constexpr int kDraws = 300;
  Config config;
  for (const std::string &name : variant) {
    const auto tunables = tunablesOf(layer, name);
    Product &product = config.emplace_back(Product{name, {}});
    int draws = 0;
    do {
      if (++draws > kDraws)
        return {};
      for (const auto &[tunable, choices] : tunables)
        product.tunables[tunable] =
            config.size() > 1 && isShared(tunable) ? config.front().tunables[tunable] : pick(choices, random);
      if (!product("SORTED", 1))
        product.tunables["BLOCK_M"] = 8;
    } while (!obstacleTo(layer, product).empty());
  }
  return config;
}

using Case = std::tuple<int, std::string, int>;
class DrawnConfigs : public testing::TestWithParam<Case> {};

TEST_P(DrawnConfigs, MatchTheReference) {
  const auto &[device, format, draw] = GetParam();
  SKIP_WITHOUT_GPU(device);
  tuner::Random random(100L * draw + (std::ranges::find(kFormats, format) - kFormats.begin()));
  // Half of the draws go to the first variant, which has the most tunables. Static scales rule out the last.
  const size_t variant = std::array{0, 1, 0, format == "static" ? 1 : 2}.at(draw % 4);
  Layer layer;
  Config config;
  for (int attempt = 0; config.empty(); ++attempt) {
    ASSERT_LT(attempt, 50) << "no config can run";
    layer = drawLayer(format, random);
    config = drawConfig(layer, variants()[variant], random);
  }
  SCOPED_TRACE(describe(layer) + ": " + describe(config));
  const Plan plan(layer, config, device);
  tuner::Testbed testbed(layer, device);
  // A GPU also gets enough tokens for each block to take several items.
  const std::int64_t many = config.front()("SORTED") ? 20000 : 300;
  for (const std::int64_t tokens :
       {std::int64_t{1}, 3 * config.front()("BLOCK_M", 2) + 5, device == kCpu ? 2 : many}) {
    testbed.setTokens(tokens);
    EXPECT_LT(testbed.error(plan), testbed.tolerance()) << tokens << " tokens";
    if (device != kCpu) {
      EXPECT_EQ(testbed.difference(plan, plan), 0) << tokens << " tokens";
    }
  }
}

std::string nameOfCase(const testing::TestParamInfo<Case> &info) {
  return std::get<1>(info.param) + "_" + std::to_string(std::get<2>(info.param));
}

INSTANTIATE_TEST_SUITE_P(Interpreter, DrawnConfigs,
                         testing::Combine(testing::Values(kCpu), testing::ValuesIn(kFormats),
                                          testing::Range(0, 16)),
                         nameOfCase);
INSTANTIATE_TEST_SUITE_P(Gpu, DrawnConfigs,
                         testing::Combine(testing::Values(0), testing::ValuesIn(kFormats),
                                          testing::Range(0, 16)),
                         nameOfCase);

} // namespace
} // namespace moejit::tests
