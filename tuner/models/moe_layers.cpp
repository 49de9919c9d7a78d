#include "tuner/models/moe_layers.h"

#include "runtime/support/messages.h"

#include <fmt/ranges.h>

namespace moejit::tuner {
namespace {

using namespace runtime;

constexpr std::int64_t kUsualLayers = 32, kMostLayers = 1024;

/// For each layer, whether it has experts. Empty unless the config spells that out.
std::vector<bool> listedLayers(const Fields &config) {
  std::vector<bool> hasExperts;
  if (config["hybrid_override_pattern"].is_string())
    for (const char kind : config.word("hybrid_override_pattern"))
      hasExperts.push_back(kind == 'e');
  for (const char *key : {"mlp_layer_types", "layers_block_type", "moe_layer_freq"}) {
    if (std::ranges::count(hasExperts, true) > 0 || !config[key].is_array())
      continue;
    hasExperts.clear();
    for (const Json &kind : config[key])
      hasExperts.push_back(kind == "sparse" || kind == "moe" || kind == 1);
  }
  return std::ranges::count(hasExperts, true) > 0 ? hasExperts : std::vector<bool>();
}

/// The first of these fields that is one integer.
std::int64_t firstInteger(const Fields &config, std::initializer_list<const char *> keys,
                          std::int64_t unlessGiven) {
  for (const char *key : keys)
    if (const auto value = integerOf(config[key]))
      return *value;
  return unlessGiven;
}

/// Families put dense layers first, between the others, or where a list says.
bool followsPattern(const Fields &config, std::int64_t layer) {
  auto period = [&](std::initializer_list<const char *> keys) {
    return std::max<std::int64_t>(firstInteger(config, keys, 1), 1);
  };
  if (config["moe_layers_enum"].is_string()) { // Such as "3,4,5".
    std::string indices = config.word("moe_layers_enum");
    std::ranges::replace(indices, ',', ' ');
    return isAmong(std::to_string(layer), indices);
  }
  const Json &denseLayers = config["mlp_only_layers"];
  return layer >= firstInteger(config, {"first_k_dense_replace", "num_dense_layers", "moe_layer_start_index"},
                               0) &&
         (layer + 1) % period({"decoder_sparse_step", "interleave_moe_layer_step"}) == 0 &&
         layer % period({"expert_layer_period", "moe_layer_freq"}) ==
             firstInteger(config, {"expert_layer_offset"}, 0) &&
         std::ranges::count(denseLayers, Json(layer)) == 0;
}

} // namespace

LayerIndices moeLayersOf(const Fields &config) {
  const std::vector<bool> listed = listedLayers(config);
  const std::int64_t count = firstInteger(config, {"num_hidden_layers", "n_layers", "num_layers"},
                                          listed.empty() ? kUsualLayers : std::ssize(listed));
  if (count > kMostLayers)
    refuse("a model has at most {} layers, but this one has {}", kMostLayers, count);
  LayerIndices layers;
  for (std::int64_t layer = 0; layer < count; ++layer)
    if (layer < std::ssize(listed) ? listed[layer] : followsPattern(config, layer))
      layers.push_back(layer);
  // A config that was cut down to its first layers still describes the experts of the next.
  return layers.empty() ? LayerIndices{std::max<std::int64_t>(count, 0)} : layers;
}

std::string describeLayers(const LayerIndices &layers) {
  std::vector<std::string> runs;
  for (size_t first = 0, last = 0; first < layers.size(); first = ++last) {
    while (last + 1 < layers.size() && layers[last + 1] == layers[last] + 1)
      ++last;
    runs.push_back(first == last ? fmt::format("{}", layers[first])
                                 : fmt::format("{} to {}", layers[first], layers[last]));
  }
  return fmt::format("layer{} {}", layers.size() > 1 ? "s" : "", fmt::join(runs, ", "));
}

} // namespace moejit::tuner
