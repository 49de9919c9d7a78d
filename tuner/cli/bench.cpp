#include "runtime/jit/code_path.h"
#include "runtime/selection/selector.h"
#include "runtime/support/messages.h"
#include "tuner/cli/commands.h"
#include "tuner/report/rates.h"
#include "tuner/testbed/testbed.h"

namespace moejit::tuner {
namespace {

using namespace runtime;

constexpr int kReplays = 15;
/// What the interpreter gets through in about a minute.
constexpr double kInterpretedWeights = 3e9;

std::string verdict(const Layer &layer, bool allCorrect, double tolerance) {
  return fmt::format(
      "{} An error is the worst token's distance from the same layer in plain, unrounded\n"
      "arithmetic, as a share of that token's size. Rounding the activations to {} explains up to {:.1f}%.\n",
      allCorrect ? "All results are right." : "Some results are WRONG.",
      !layer.quantizes()         ? "16 bits"
      : layer.operandBits() == 4 ? "4 bits"
                                 : "8 bits",
      100 * tolerance);
}

class BenchCommand final : public Command {
public:
  explicit BenchCommand(bool asVllm) : asVllm(asVllm) {}

private:
  void addOptions(CLI::App &app) override {
    options.addTo(app, asVllm ? 2 : 1);
    batches.addTo(app);
    app.add_option("--config", configs, "Configs to run instead of the chosen one, as explain prints them");
    if (asVllm) // benchmark_moe.py saves nothing without --tune either.
      app.add_option("--save-dir")->each([](const std::string &) {
        warn("nothing is saved without --tune");
      });
  }

  std::vector<Config> configsFor(const Layer &layer, const Selector &selector, std::int64_t tokens) const {
    std::vector<Config> chosen;
    for (const std::string &text : configs)
      if (const std::string reason = whyInvalid(layer, chosen.emplace_back(parseConfig(layer, text)));
          !reason.empty())
        refuse("--config cannot run: {}", reason);
    return configs.empty() ? std::vector<Config>{selector.choose(selector.pointFor(tokens)).config} : chosen;
  }

  int run() override {
    const Gpu gpu = options.gpu();
    const Shard shard = options.shard(gpu);
    const Layer layer = shard.layer(gpu);
    const bool timed = gpuCount() > 0;
    const int device = timed ? 0 : kCpu;
    const auto counts = batches.tokens(timed ? std::vector<std::int64_t>{1, 8, 32, 256, 2048, 8192}
                                             : std::vector<std::int64_t>{1, 8});
    if (timed)
      options.expectGpu(gpuOf(device));
    else if (static_cast<double>(std::max(layer.experts, counts.back() * layer.topk) *
                                 layer.weightsPerExpert()) > kInterpretedWeights)
      refuse("there is no GPU, and this is too large for the interpreter; use fewer --tokens or --experts");
    fmt::print(stderr, "{} on {}\n", describe(layer),
               timed ? gpu.name : "the CPU interpreter, which checks and does not time");

    const Selector selector(layer, gpu);
    Testbed testbed(layer, device, batches.routing(shard), batches.seed);
    Json rows = Json::array();
    bool allCorrect = true;
    for (const std::int64_t tokens : counts)
      for (const Config &config : configsFor(layer, selector, tokens)) {
        testbed.setTokens(tokens);
        const Plan plan(layer, config, device);
        const double error = testbed.error(plan);
        const bool correct = error <= testbed.tolerance();
        allCorrect = allCorrect && correct;
        const Result result{tokens, describe(config), timed ? testbed.microseconds(plan, kReplays) : NAN, NAN,
                            testbed.load()};
        Json &row = rows.emplace_back(toJson(layer, gpu, result));
        row.erase("default_microseconds");
        row.update({{"error", error}, {"allowed_error", testbed.tolerance()}, {"correct", correct}});
        const Rates rates(layer, gpu, result);
        const std::string speed =
            fmt::format("{:9.1f} us {:5.2f} TB/s {:7.1f} TFLOP/s {:3.0f}% of floor", result.microseconds,
                        rates.terabytesPerSecond, rates.teraflopsPerSecond, 100 * rates.shareOfFloor);
        if (!json)
          print({}, fmt::format("{:5} tokens {}  error {:.2f}% {}\n", tokens, timed ? speed : "", 100 * error,
                                correct ? "ok" : "WRONG"));
      }
    print({{"device", timed ? gpu.name : "interpreter"}, {"measured", timed}, {"rows", rows}},
          verdict(layer, allCorrect, testbed.tolerance()));
    return allCorrect ? 0 : 1;
  }

  bool asVllm;
  ShapeOptions options;
  BatchOptions batches;
  std::vector<std::string> configs;
};

} // namespace

std::unique_ptr<Command> benchCommand(bool asVllm) { return std::make_unique<BenchCommand>(asVllm); }

} // namespace moejit::tuner
