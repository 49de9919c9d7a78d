// The search, on timings that `record-timings` took on an H200. The cost model was not fitted to these
// layers.

#include "runtime/jit/code_path.h"
#include "runtime/selection/ranking.h"
#include "tests/support.h"
#include "tuner/search/search.h"
#include "tuner/session/recording.h"

#include <fmt/format.h>
#include <random>

namespace moejit::tests {
namespace {

using namespace runtime;
using namespace tuner;

Recording recordingOf(const std::string &name) {
  return readRecordings(fs::path(MOEJIT_TIMINGS_DIR) / (name + ".jsonl")).at(0);
}

KernelConfig familyOf(KernelConfig kernel) {
  std::erase_if(kernel.tunables, [](const auto &entry) { return !isShared(entry.first); });
  return kernel;
}

/// A config takes the time of its family's first, plus what each of its kernels added to that.
class Replay final : public Timer {
public:
  explicit Replay(const Recording &recording) {
    for (const auto &[config, time] : recording.times) {
      const auto &[base, baseTime] = bases.try_emplace(familyOf(config.front()), config, time).first->second;
      for (size_t i = 0; i < config.size(); ++i)
        added.emplace(config[i], config[i] == base[i] ? 0 : time - baseTime);
    }
  }

  double timeOf(const Config &config) const {
    if (!std::ranges::all_of(config, [&](const KernelConfig &kernel) { return added.contains(kernel); }))
      return kFailed;
    double time = bases.at(familyOf(config.front())).second;
    for (const KernelConfig &kernel : config)
      time += added.at(kernel);
    return time;
  }

  /// The best time, and the number of configs.
  std::pair<double, size_t> exhaust() const {
    double best = kFailed;
    size_t size = 0;
    for (auto [family, base] : bases) {
      size_t combinations = 1;
      for (KernelConfig &own : base.first) {
        size_t settings = 0;
        for (const auto &[kernel, time] : added)
          if (familyOf(kernel) == familyOf(own)) {
            own = time < added.at(own) ? kernel : own;
            ++settings;
          }
        combinations *= settings;
      }
      best = std::min(best, timeOf(base.first));
      size += combinations;
    }
    return {best, size};
  }

  std::vector<double> measure(std::span<const Config> configs, Batch /*batch*/) override {
    measured += configs.size();
    std::vector<double> times(configs.size());
    std::ranges::transform(configs, times.begin(), [&](const Config &config) { return timeOf(config); });
    return times;
  }
  double retime(const Config &config) override { return timeOf(config); }
  bool agree(const Config & /*config*/, const Config & /*other*/) override { return true; }

  size_t measured = 0;

private:
  std::map<KernelConfig, std::pair<Config, double>> bases;
  std::map<KernelConfig, double> added;
};

const std::vector<std::string> kRecordings{"bf16", "channel", "block128"};

TEST(Search, EndsWithinTwoPercentOfTheBestOnATenthOfTheSpace) {
  for (const std::string &name : kRecordings) {
    const Recording recording = recordingOf(name);
    Replay replay(recording);
    const auto [best, size] = replay.exhaust();
    const Outcome outcome = search(recording.workload, replay, rankConfigs(recording.workload, 1).at(0));
    fmt::print("{}: {:.1f}% from the best, with {} of {} configs measured\n", name,
               100 * (outcome.microseconds / best - 1), replay.measured, size);
    EXPECT_LE(outcome.microseconds, 1.02 * best) << name;
    EXPECT_LE(10 * replay.measured, size) << name;
  }
}

TEST(CostModel, AloneIsWithinTenPercentOfTheBest) {
  double kernel = 1;
  for (const std::string &name : kRecordings) {
    const Recording recording = recordingOf(name);
    const Replay replay(recording);
    kernel *= replay.timeOf(defaultConfig(recording.workload)) / replay.exhaust().first;
  }
  fmt::print("The cost model is {:.1f}% from the best\n", 100 * (std::cbrt(kernel) - 1));
  EXPECT_LE(std::cbrt(kernel), 1.1);
}

/// Every config is as fast, give or take 2%.
class Noise final : public Timer {
public:
  explicit Noise(int seed) : random(seed) {}

  std::vector<double> measure(std::span<const Config> configs, Batch /*batch*/) override {
    std::vector<double> times(configs.size());
    std::ranges::generate(times, [&] { return retime({}); });
    return times;
  }
  double retime(const Config & /*config*/) override {
    return std::uniform_real_distribution(98.0, 102.0)(random);
  }
  bool agree(const Config & /*config*/, const Config & /*other*/) override { return true; }

private:
  std::mt19937 random;
};

TEST(Search, NoiseSeldomUnseatsTheIncumbent) {
  const Workload workload{makeLayer("bf16", 8, 2, 1024, 1024), gpuOf(kCpu), 64};
  const Config incumbent = rankConfigs(workload, 1).at(0);
  int kept = 0;
  for (int seed = 0; seed < 20; ++seed) {
    Noise noise(seed);
    kept += search(workload, noise, incumbent).config == incumbent ? 1 : 0;
  }
  EXPECT_GE(kept, 17);
}

} // namespace
} // namespace moejit::tests
