#include "runtime/selection/ranking.h"
#include "runtime/support/messages.h"
#include "runtime/support/parallel.h"
#include "tuner/cli/commands.h"
#include "tuner/testbed/accuracy.h"
#include "tuner/testbed/formats.h"

namespace moejit::tuner {
namespace {

using namespace runtime;

/// They get configs for single tokens, for small tiles and for large ones.
constexpr std::array<std::int64_t, 3> kTokens{1, 64, 2048};

class SelftestCommand final : public Command {
  void addOptions(CLI::App &app) override {
    app.add_option("--device", device, "The GPU's ordinal")->check(CLI::NonNegativeNumber);
  }

  Layer layerOf(size_t format) const {
    Layer layer = makeLayer(formatNames()[format], 8, 2, 1024, 320);
    layer.target = gpuOf(device).target;
    return layer;
  }

  int run() override {
    if (gpuCount() == 0)
      refuse("selftest needs a GPU, and this machine has none");
    const Gpu &gpu = gpuOf(device);
    std::vector<std::vector<Plan>> plans(formatNames().size());
    ParallelJobs compiling(plans.size(), coreCount(), [&](size_t format) {
      for (const std::int64_t tokens : kTokens)
        plans[format].emplace_back(layerOf(format), defaultConfig({layerOf(format), gpu, tokens}), device);
    });
    Json rows = Json::array();
    int wrong = 0;
    for (size_t format = 0; format < plans.size(); ++format) {
      compiling.await(format);
      Testbed testbed(layerOf(format), device);
      AccuracyRule accuracy(layerOf(format), device);
      for (size_t i = 0; i < kTokens.size(); ++i) {
        const Plan &plan = plans[format][i];
        testbed.setTokens(kTokens.at(i));
        const double error = testbed.error(plan);
        const bool correct = error <= testbed.tolerance() && testbed.difference(plan, plan) == 0 &&
                             accuracy.violationBy(plan).empty();
        wrong += correct ? 0 : 1;
        rows.push_back({{"format", formatNames()[format]},
                        {"tokens", kTokens.at(i)},
                        {"error", error},
                        {"correct", correct}});
        if (!json)
          print({}, fmt::format("{:18}{:5} tokens  error {:.4f} {}\n", formatNames()[format], kTokens.at(i),
                                error, correct ? "ok" : "WRONG"));
      }
    }
    print({{"device", gpu.name}, {"architecture", gpu.target->name}, {"rows", rows}},
          fmt::format("{} of {} are wrong on {} ({})\n", wrong, rows.size(), gpu.name, gpu.target->name));
    return wrong == 0 ? 0 : 1;
  }

  int device = 0;
};

} // namespace

std::unique_ptr<Command> selftestCommand() { return std::make_unique<SelftestCommand>(); }

} // namespace moejit::tuner
