// The templates say what can run. These tests hold the estimators' fast filters, and the search's moves, to
// them.

#include "runtime/variants/cost_model.h"
#include "runtime/variants/registry.h"
#include "tests/support.h"
#include "tuner/search/moves.h"

#include <cmath>
#include <random>

namespace moejit::tests {
namespace {

using namespace runtime;

template <typename Values>
auto pick(const Values &values, std::mt19937 &random) {
  return values[random() % values.size()];
}

Workload drawWorkload(const std::string &format, std::mt19937 &random) {
  Layer layer =
      makeLayer(format, pick(std::array{8, 256}, random), pick(std::array{1, 8}, random),
                pick(std::array{232, 2560, 7168}, random), pick(std::array{88, 160, 256, 768}, random));
  layer.activation = activationOf(pick(std::array{"silu", "silu", "relu2_no_mul"}, random));
  layer.target = &compiler::targetNamed(pick(std::array{"sm_90a", "sm_90a", "sm_80", "sm_120"}, random));
  return {layer, typicalGpu(*layer.target), pick(std::array{1, 64, 4096}, random)};
}

struct Verdicts {
  int legal = 0, filtered = 0;
};

/// Most of the space breaks several rules, so a fair draw would seldom test one alone. This walk changes one
/// tunable at a time, and steps back from what the filter refuses, which keeps it at the filter's edge.
void walkTheFilter(const Workload &workload, const std::string &name, std::mt19937 &random,
                   Verdicts &verdicts) {
  constexpr int kSteps = 60;
  CostModel model(workload);
  const auto tunables = tunablesOf(workload.layer, name);
  KernelConfig here{name, {}};
  for (const auto &[tunable, choices] : tunables)
    here.tunables[tunable] = choices.front();
  for (int step = 0; step < kSteps; ++step) {
    KernelConfig next = here;
    const auto &[tunable, choices] = tunables[random() % tunables.size()];
    next.tunables[tunable] = pick(choices, random);
    const bool wasInside = model.estimatorFor(here).mayRun();
    const KernelEstimator &estimator = model.estimatorFor(next);
    const std::string what = describe(workload.layer) + ": " + describe(Config{next});
    if (estimator.mayRun()) {
      const double time = estimator.estimate().expected();
      EXPECT_TRUE(std::isfinite(time) && time > 0) << what;
      // A filter that passed too much would crowd the ranking with what cannot run.
      EXPECT_EQ(declarationsOf(workload.layer, next).violation, "") << what;
      ++verdicts.legal;
    } else {
      EXPECT_NE(whyInvalid(workload.layer, next), "") << what;
      ++verdicts.filtered;
    }
    if (estimator.mayRun() || !wasInside)
      here = next;
  }
}

TEST(Legality, TheFastFiltersRefuseOnlyWhatCannotRun) {
  std::mt19937 random(1);
  for (const Variant *variant : variants())
    for (const std::string &name : variant->kernels()) {
      Verdicts verdicts;
      for (const std::string &format : formatNames())
        walkTheFilter(drawWorkload(format, random), name, random, verdicts);
      EXPECT_GT(verdicts.legal, 100) << name;
      EXPECT_GT(verdicts.filtered, 0) << name;
    }
}

TEST(Legality, TheSearchTriesKernelsThatTheCostModelDoubts) {
  const Layer layer = makeLayer("int4", 384, 8, 7168, 256);
  const Workload workload{layer, typicalGpu(*layer.target), 8192};
  CostModel model(workload);
  const Config start = parseConfig(layer, "gate_up(BLOCK_M=128 BLOCK_N=64 WARPGROUPS=2) down()");
  int doubted = 0;
  for (const Config &move : tuner::Moves(workload).ofKernel(start, 0, 12))
    if (model.estimatorFor(move.front()).estimate().doubtful) {
      EXPECT_EQ(whyInvalid(layer, move), "");
      ++doubted;
    }
  EXPECT_GT(doubted, 0);
}

TEST(Legality, ATunableThatTheCostModelDoesNotKnowHasNoEffectOnIt) {
  const Layer layer = makeLayer("bf16", 8, 2, 512, 256);
  CostModel model({layer, typicalGpu(*layer.target), 16});
  KernelConfig kernel = parseConfig(layer, "gate_up() down()").front();
  const double before = model.kernelTime(kernel);
  kernel.tunables["UNHEARD_OF"] = 3;
  EXPECT_EQ(model.kernelTime(kernel), before);
}

} // namespace
} // namespace moejit::tests
