#include "runtime/layer/layer_json.h"
#include "runtime/support/messages.h"
#include "tuner/cli/commands.h"

namespace moejit::tuner {
namespace {

using namespace runtime;

/// A shard as the flags would give it, which also describes one that moejit cannot run.
Json flagsOf(const Shard &shard, const std::string &device) {
  const TableName name = shard.tableName(device);
  const WeightFormat &weights = shard.weights;
  auto orNull = [](std::optional<double> value) { return value ? Json(*value) : Json(); };
  return {{"experts", shard.experts},
          {"global_experts", std::max(shard.experts, shard.globalExperts)},
          {"ep_rank", shard.rank},
          {"topk", shard.topk},
          {"hidden", shard.hidden},
          {"intermediate", shard.intermediate},
          {"dtype", weights.dtype},
          {"block_shape", weights.blockShape ? Json(*weights.blockShape) : Json()},
          {"group_size", weights.groupSize > 0 ? Json(weights.groupSize) : Json()},
          {"zero_points", weights.zeroPoints},
          {"e8m0_scales", weights.e8m0Scales},
          {"per_channel", weights.perChannel},
          {"static_scales", weights.staticScales || weights.row().isW4A4()},
          {"power_of_two_scales", weights.powerOfTwoScales},
          {"activation", shard.gate.activation},
          {"gemm1_alpha", orNull(shard.gate.alpha)},
          {"gemm1_beta", orNull(shard.gate.beta)},
          {"gemm1_clamp_limit", orNull(shard.gate.limit)},
          {"bias", shard.biases},
          {"fp16_activations", shard.halfActivations},
          {"weight_on_input", shard.weightOnInput},
          {"weighted_input", shard.weightedInput},
          {"quantized_input", shard.quantizedInput},
          {"batch_invariant", shard.batchInvariant},
          {"file", name.file(Server::Vllm)},
          {"sglang_file", name.file(Server::Sglang)}};
}

std::string toText(const Json &fields) {
  std::string text;
  for (const auto &[key, value] : fields.items())
    text += fmt::format("{:21}{}\n", key, value.is_string() ? value.get<std::string>() : value.dump());
  return text;
}

/// Adds the GPU, and the shard's layer or null if it cannot run.
Json toJson(const Shard &shard, const Gpu &gpu) {
  Json fields = flagsOf(shard, gpu.name);
  fields["device"] = gpu.name;
  fields["capability"] = gpu.target->capability;
  try {
    fields["layer"] = runtime::toJson(shard.layer(gpu));
  } catch (const Error &error) {
    warn(fmt::format("this layer cannot run: {}", error.what()));
    fields["layer"] = nullptr;
  }
  return fields;
}

class ShapeCommand final : public Command {
  void addOptions(CLI::App &app) override { options.addTo(app); }

  int run() override {
    const Gpu gpu = options.gpu();
    const std::vector<Shard> shards = options.shards(gpu);
    Json result = toJson(shards.front(), gpu);
    result["other_ranks"] = shards.size() > 1 ? toJson(shards.back(), gpu) : Json();
    std::string text = toText(flagsOf(shards.front(), gpu.name));
    if (shards.size() > 1)
      text += fmt::format("\nThe ranks from {} on have one expert fewer:\n{}", shards.back().rank,
                          toText(flagsOf(shards.back(), gpu.name)));
    print(result, text);
    return 0;
  }

  ShapeOptions options;
};

} // namespace

std::unique_ptr<Command> shapeCommand() { return std::make_unique<ShapeCommand>(); }

} // namespace moejit::tuner
