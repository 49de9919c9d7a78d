#include "tuner/session/journal_format1.h"

#include "compiler/template.h"
#include "runtime/cuda/gpu.h"
#include "runtime/layer/layer_json.h"
#include "runtime/support/messages.h"

#include <sstream>

namespace moejit::tuner {
namespace {

using namespace runtime;

/// Words such as `E=8`, `T=bf16` and `CODE="u4"`.
class Settings {
public:
  explicit Settings(const std::string &text) {
    std::istringstream words(text);
    for (std::string name, value; std::getline(words >> std::ws, name, '=') >> value;)
      values[name] = value.starts_with('"') ? Constant(value.substr(1, value.size() - 2))
                                            : compiler::parseConstant(value);
  }

  template <typename Value>
  Value get(const std::string &name) const {
    const auto found = values.find(name);
    if (found == values.end() || !std::holds_alternative<Value>(found->second))
      refuse("its layer has no valid {}", name);
    return std::get<Value>(found->second);
  }

  /// An empty string stands for none.
  std::optional<DType> dtypeIfAny(const std::string &name) const {
    const bool none = values.contains(name) && values.at(name) == Constant("");
    return none ? std::nullopt : std::optional(get<DType>(name));
  }

private:
  Parameters values;
};

/// CODE names the encoding of weights that are dequantised. Other weights are of the dtype W.
void readFormat(const Settings &settings, Layer &layer) {
  const auto code = settings.get<std::string>("CODE");
  const auto stored = settings.get<DType>("W");
  if (code.empty() && stored == layer.activations)
    return;
  const std::span<const Format> formats = quantizedFormats();
  const auto format = std::ranges::find_if(formats, [&](const Format &row) {
    return code.empty()
               ? row.isW8A8() && row.stored == stored
               : !row.quantizesActivations() && (row.encoding == code || row.unsignedEncoding == code);
  });
  if (format == formats.end())
    refuse("its layer has weights of no known format");
  layer.quantization = format->quantization;
  layer.unsignedWeights = !code.empty() && code == format->unsignedEncoding;
  layer.blockColumns = settings.get<std::int64_t>("SCALE_COLUMNS");
  layer.blockRows = layer.blockColumns > 0 ? settings.get<std::int64_t>("SCALE_ROWS") : 0;
  layer.scaling = scalingOf(*format, layer.blockColumns > 0, /*perChannel=*/true);
  const auto scales = settings.get<DType>("SCALE_TYPE");
  layer.scales = scales == DType::I8 ? DType::U8 : scales;
  layer.zeroPoints = settings.get<bool>("ZERO_POINTS");
}

} // namespace

Layer layerFromJournalFormat1(const Json &run) {
  const Settings settings(run.at("layer"));
  Layer layer{.experts = settings.get<std::int64_t>("E"),
              .topk = settings.get<std::int64_t>("TOPK"),
              .hidden = settings.get<std::int64_t>("H"),
              .intermediate = settings.get<std::int64_t>("I"),
              .activations = settings.get<DType>("T"),
              .activation = {.name = settings.get<std::string>("ACTIVATION"),
                             .source = "",
                             .halves = settings.get<std::int64_t>("HALVES"),
                             .alpha = settings.get<double>("ALPHA"),
                             .beta = settings.get<double>("BETA"),
                             .limit = settings.get<double>("LIMIT")},
              .routerWeight = settings.get<bool>("WEIGHT_ON_INPUT")    ? RouterWeight::OnInput
                              : settings.get<bool>("WEIGHT_ON_OUTPUT") ? RouterWeight::OnOutput
                                                                       : RouterWeight::None,
              .ids = settings.get<DType>("IDS"),
              .globalExperts = settings.get<std::int64_t>("GLOBAL_EXPERTS"),
              .w1Bias = settings.dtypeIfAny("W1_BIAS"),
              .w2Bias = settings.dtypeIfAny("W2_BIAS"),
              .staticInputScale = settings.get<bool>("X_STATIC"),
              .staticIntermediateScale = settings.get<bool>("H_STATIC"),
              .powerOfTwoScales = settings.get<bool>("POWER_OF_TWO"),
              .target = gpuNamed(run.at("gpu").get<std::string>()).target};
  readFormat(settings, layer);
  if (settings.get<bool>("X_GIVEN"))
    layer.input = layer.blockColumns > 0 ? Input::ScaledGroups : Input::ScaledRows;
  return layer;
}

bool isSameRunInFormat1(const Json &earlier, const Json &run) {
  // No later build matches the digest of that time.
  for (const auto &[key, value] : run.items())
    if (key != "layer" && key != "build" && earlier.value(key, Json()) != value)
      return false;
  const Layer layer = layerFromJson(run.at("layer"));
  // Only that digest told such layers from others.
  if (!layer.activation.source.empty() || layer.isForced() || layer.batchInvariant)
    return false;
  Layer recorded = layerFromJournalFormat1(earlier);
  recorded.target = layer.target; // The name of a GPU may not tell its architecture.
  return parametersOf(recorded) == parametersOf(layer);
}

} // namespace moejit::tuner
