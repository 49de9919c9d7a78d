#include "tests/support.h"
#include "tuner/session/device.h"
#include "tuner/testbed/testbed.h"

#include <cstring>

namespace moejit::tests {
namespace {

using namespace runtime;

// Mixtral's whole width: a step is under a 200th of the sum, and FP8's own error is almost as large.
TEST(Testbed, NoticesAProductThatSkipsItsLastStep) {
  constexpr int kHidden = 512, kWidth = 14336, kStep = 64;
  const Layer layer = makeLayer("channel", 1, 1, kHidden, kWidth);
  const Plan plan(layer, parseConfig(layer, "gate_up(BLOCK_M=8) down()"), kCpu);
  tuner::Testbed testbed(layer, kCpu);
  testbed.setTokens(8);
  EXPECT_LT(testbed.error(plan), testbed.tolerance());
  auto *weights = static_cast<char *>(testbed.argumentsOf(0).w2.data);
  for (std::ptrdiff_t row = 1; row <= kHidden; ++row)
    std::memset(weights + row * kWidth - kStep, 0, kStep);
  EXPECT_GT(testbed.error(plan), testbed.tolerance());
}

// A search checks thousands.
TEST(Device, KeepsOnlyTheKernelsOfItsLastConfig) {
  const Layer layer = makeLayer("bf16", 2, 1, 64, 64);
  const auto device = tuner::gpuDevice(layer, kCpu, {}, 0);
  device->setTokens(2);
  std::vector<std::weak_ptr<Program>> programs;
  for (const char *text : {"gate_up(BLOCK_M=8) down()", "gate_up(BLOCK_M=16) down()"}) {
    const Config config = parseConfig(layer, text);
    device->compile(config);
    device->check(config);
    programs.push_back(programOf(layer, config.front()));
  }
  EXPECT_TRUE(programs[0].expired());
  EXPECT_FALSE(programs[1].expired());
}

} // namespace
} // namespace moejit::tests
