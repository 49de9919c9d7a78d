#include "runtime/support/messages.h"
#include "tuner/cli/commands.h"

namespace moejit::tuner {
namespace {

using namespace runtime;

class ShapeCommand final : public Command {
  void addOptions(CLI::App &app) override { options.addTo(app); }

  int run() override {
    const Shard shard = options.shard();
    const Gpu gpu = options.gpu();
    try {
      shard.layer(gpu);
    } catch (const Error &error) {
      warn(fmt::format("this layer cannot run: {}", error.what()));
    }
    const TableName name = shard.tableName(gpu.name);
    const Json result{{"experts", shard.experts},
                      {"global_experts", std::max(shard.experts, shard.globalExperts)},
                      {"topk", shard.topk},
                      {"hidden", shard.hidden},
                      {"intermediate", shard.intermediate},
                      {"dtype", shard.dtype},
                      {"block_shape", shard.blockShape ? Json(*shard.blockShape) : Json()},
                      {"group_size", shard.groupSize > 0 ? Json(shard.groupSize) : Json()},
                      {"zero_points", shard.zeroPoints},
                      {"per_channel", shard.perChannel},
                      {"static_scales", shard.staticScales},
                      {"power_of_two_scales", shard.powerOfTwoScales},
                      {"activation", shard.activation},
                      {"bias", shard.biases},
                      {"fp16_activations", shard.halfActivations},
                      {"weight_on_input", shard.weightOnInput},
                      {"weighted_input", shard.weightedInput},
                      {"quantized_input", shard.quantizedInput},
                      {"batch_invariant", shard.batchInvariant},
                      {"file", name.file(Server::Vllm)},
                      {"sglang_file", name.file(Server::Sglang)}};
    std::string text;
    for (const auto &[key, value] : result.items())
      text += fmt::format("{:21}{}\n", key, value.is_string() ? value.get<std::string>() : value.dump());
    print(result, text);
    return 0;
  }

  ShapeOptions options;
};

} // namespace

std::unique_ptr<Command> shapeCommand() { return std::make_unique<ShapeCommand>(); }

} // namespace moejit::tuner
