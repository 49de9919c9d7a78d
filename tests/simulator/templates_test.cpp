// Every template of a layer in the simulator, which fails on a race. test_routing.py covers the router.

#include "runtime/variants/launches.h"
#include "tests/simulator/chain.h"
#include "tests/simulator/simulator.h"
#include "tests/support.h"
#include "tuner/testbed/testbed.h"

namespace moejit::tests {
namespace {

using namespace runtime;

struct Case {
  friend std::ostream &operator<<(std::ostream &stream, const Case &given) { return stream << given.config; }

  std::string name, format;
  int topk;
  bool hasExpertMap;
  std::string config;
};

const Case kCases[] = {
    {"Teams", "block128", 2, false, "gate_up(TEAMS=2 BLOCK_N=128 BLOCK_M=8 H_GROUP=128) down(TEAMS=2)"},
    {"TeamsClearDroppedTokens", "bf16", 1, true, "gate_up(TEAMS=2 BLOCK_M=8) down(TEAMS=2 CHUNKS=2)"},
    {"LoneRoutes", "channel", 3, true, "gate_up(BLOCK_M=8 RINGS=2) down(RINGS=2)"},
    {"Arranged", "int4", 2, true, "gate_up(BLOCK_M=8) down()"},
    {"Unsorted", "channel", 2, false, "gate_up(SORTED=False BLOCK_M=8 RINGS=2) down(RINGS=2)"},
    {"QuantizesItsInput", "block128", 1, false, "gate_up(SORTED=False BLOCK_M=8 QUANTIZES=True) down()"},
    {"Fused", "block32", 2, true, "fused(BLOCK_M=8 H_GROUP=32)"},
    {"FusedUnsorted", "channel", 1, true, "fused(SORTED=False BLOCK_M=8)"},
    {"Vector", "channel", 2, true,
     "gate_up_vector(BLOCK_N=16 BLOCK_K=512) down_vector(BLOCK_N=32 BLOCK_K=128)"},
};

class SimulatedLayers : public testing::TestWithParam<Case> {};

TEST_P(SimulatedLayers, HaveNoRace) {
  const Case &given = GetParam();
  const simulator::Scope simulated;
  Layer layer = makeLayer(given.format, 4, given.topk, 384, 128);
  layer.globalExperts = given.hasExpertMap ? 6 : 0;
  const Plan plan(layer, parseConfig(layer, given.config), kCpu);
  tuner::Testbed testbed(layer, kCpu);
  // Enough for each block, and each of its teams, to take several items.
  testbed.setTokens(given.name == "Vector" ? 3 : 40);
  // In a model, the launches before a layer make its input and its routing.
  simulator::Chain chain;
  const MoeArguments arguments = testbed.argumentsOf(0);
  chain.addWritten("hidden_states", arguments.hiddenStates);
  chain.addWritten("topk_ids", arguments.topkIds);
  chain.addWritten("topk_weights", *arguments.topkWeights);
  EXPECT_LT(testbed.error(plan), testbed.tolerance());
}

INSTANTIATE_TEST_SUITE_P(Hopper, SimulatedLayers, testing::ValuesIn(kCases),
                         [](const auto &info) { return info.param.name; });

} // namespace
} // namespace moejit::tests
