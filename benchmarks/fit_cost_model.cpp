// Fits the cost model's constants to journals of `jit-tune tune --journal`, and prints them.
//
// A choice depends only on how a workload's configs compare, so each workload's mean error counts for little,
// and fast configs count for more than slow ones.

#include "runtime/support/output.h"
#include "tuner/session/recording.h"

#include <bit>
#include <cmath>
#include <fmt/ranges.h>

namespace {

using namespace moejit;
using namespace moejit::runtime;

using Constants = std::array<double, sizeof(CostConstants) / sizeof(double)>;

struct Sample {
  Config config;
  double logTime;
};

struct Group {
  Workload workload;
  std::vector<Sample> samples;
  double best = INFINITY;
};

Group groupOf(const tuner::Recording &recording) {
  Group group{recording.workload, {}};
  CostModel model(group.workload);
  // A spill is no part of what the constants describe.
  auto isDoubtful = [&](const KernelConfig &kernel) {
    return model.estimatorFor(kernel).estimate().doubtful;
  };
  for (const auto &[config, time] : recording.times)
    if (std::ranges::none_of(config, isDoubtful)) {
      group.samples.push_back({config, std::log(time)});
      group.best = std::min(group.best, std::log(time));
    }
  return group;
}

struct Score {
  double loss = 0, regret = 0; ///< Regret is the log of the chosen config's time over the best.
};

Score scoreOf(const Group &group, const Constants &constants) {
  CostModel model(group.workload, std::bit_cast<CostConstants>(constants));
  double total = 0, sum = 0, squares = 0, least = INFINITY, regret = 0, softTotal = 0, softRegret = 0;
  for (const Sample &sample : group.samples) {
    const double estimate = model.layerTime(sample.config);
    const double error = std::log(estimate) - sample.logTime, behind = sample.logTime - group.best;
    const double weight = 1 / (1 + 10 * behind), chance = std::exp(-50 * (std::log(estimate) - group.best));
    total += weight;
    sum += weight * error;
    squares += weight * error * error;
    softTotal += chance;
    softRegret += chance * behind;
    if (estimate < least)
      std::tie(least, regret) = std::pair(estimate, behind);
  }
  const double mean = sum / total;
  return {squares / total - 0.8 * mean * mean + 0.05 * softRegret / softTotal, regret};
}

Score meanScore(const std::vector<Group> &groups, const Constants &constants) {
  Score mean;
  for (const Group &group : groups) {
    const Score score = scoreOf(group, constants);
    mean.loss += score.loss / static_cast<double>(groups.size());
    mean.regret += score.regret / static_cast<double>(groups.size());
  }
  return mean;
}

/// Changes one constant at a time, by steps that grow while they help. A weak pull keeps those that the
/// timings say nothing of near their start.
Constants fit(const std::vector<Group> &groups) {
  constexpr int kRounds = 30;
  const auto start = std::bit_cast<Constants>(CostConstants());
  auto lossOf = [&](const Constants &constants) {
    double pull = 0;
    for (size_t i = 0; i < start.size(); ++i)
      pull += std::pow(std::log(constants[i] / start[i]), 2);
    return meanScore(groups, constants).loss + 1e-5 * pull;
  };
  Constants best = start, steps;
  steps.fill(0.3);
  double least = lossOf(best);
  for (int round = 0; round < kRounds; ++round)
    for (size_t i = 0; i < best.size(); ++i) {
      Constants trial = best;
      trial[i] *= std::exp(steps[i]);
      const double loss = lossOf(trial);
      steps[i] *= loss < least ? 1.5 : -0.7;
      if (loss < least)
        std::tie(best, least) = std::pair(trial, loss);
    }
  return best;
}

} // namespace

int main(int argc, char **argv) try {
  std::vector<Group> groups;
  for (const char *path : std::span(argv + 1, argc - 1))
    for (const tuner::Recording &recording : tuner::readRecordings(path))
      if (Group group = groupOf(recording); group.samples.size() > 1)
        groups.push_back(std::move(group));
  if (groups.empty())
    throw std::runtime_error(argc < 2 ? "usage: fit-cost-model JOURNAL..."
                                      : "the journals have no two times for one token count");
  const Constants fitted = fit(groups);
  for (const Group &group : groups)
    fmt::print(stderr, "{}, {} tokens: {} configs, loss {:.4f}, choice {:.0f}% behind the best\n",
               describe(group.workload.layer), group.workload.tokens, group.samples.size(),
               scoreOf(group, fitted).loss, 100 * std::expm1(scoreOf(group, fitted).regret));
  for (const auto &[name, constants] :
       {std::pair("before", std::bit_cast<Constants>(CostConstants())), {"after", fitted}})
    fmt::print(stderr, "{}: loss {:.4f}, choices {:.1f}% behind\n", name, meanScore(groups, constants).loss,
               100 * std::expm1(meanScore(groups, constants).regret));
  fmt::print("{:.3g}\n", fmt::join(fitted, " "));
  flushOutput();
  return 0;
} catch (const std::exception &error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
