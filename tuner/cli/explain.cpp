#include "runtime/selection/selector.h"
#include "runtime/variants/cost_model.h"
#include "runtime/variants/variant.h"
#include "tuner/cli/commands.h"

#include <fmt/ranges.h>

namespace moejit::tuner {
namespace {

using namespace runtime;

class ExplainCommand final : public Command {
  void addOptions(CLI::App &app) override {
    options.addTo(app);
    app.add_option("--tokens,--batch-size", tokens, "The call's token count")->required()->check(kPositive);
  }

  int run() override {
    const Gpu gpu = options.gpu();
    const Shard shard = options.shard(gpu);
    const Layer layer = shard.layer(gpu);
    const Selector selector(layer, gpu);
    const Selector::Choice choice = selector.choose(selector.pointFor(tokens));
    const std::string table =
        choice.file.empty() ? TableName::of(layer, gpu.name).file(Server::Vllm) : choice.file;
    std::vector<std::string> launches;
    for (const Launch &launch : launchesOf(layer, choice.config))
      launches.push_back(launch.program->file());

    std::string text =
        fmt::format("layer     {} on {}\nsource    {}\ntable     {}{}\nreason    {}\nlaunches  {}\n",
                    describe(layer), gpu.name, choice.source, table,
                    choice.file.empty() ? " (jit-tune tune with these flags makes it)" : "", choice.reason,
                    fmt::join(launches, ", "));
    const auto nearest = choice.file.empty() ? nearestTable(TableName::of(layer, gpu.name)) : std::nullopt;
    if (nearest)
      text += fmt::format("nearest   {}\n", *nearest);
    for (const KernelConfig &kernel : choice.config)
      text += fmt::format("config    {}\n", describe(Config{kernel}));
    const double estimate = CostModel({layer, gpu, tokens}).layerTime(choice.config);
    text += fmt::format("estimate  {:.1f} us by the cost model\n", estimate);
    print({{"tokens", tokens},
           {"estimated_microseconds", estimate},
           {"source", choice.source},
           {"file", table},
           {"nearest_file", nearest ? Json(*nearest) : Json()},
           {"reason", choice.reason},
           {"launches", launches},
           {"config", describe(choice.config)}},
          text);
    return 0;
  }

  ShapeOptions options;
  std::int64_t tokens = 0;
};

} // namespace

std::unique_ptr<Command> explainCommand() { return std::make_unique<ExplainCommand>(); }

} // namespace moejit::tuner
