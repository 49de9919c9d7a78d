#include "runtime/tables/sidecar_format1.h"

#include "runtime/cuda/gpu.h"
#include "runtime/support/messages.h"
#include "runtime/tables/server_rules.h"

#include <sstream>

namespace moejit::runtime {
namespace {

std::int64_t sizeFrom(const Json &value) {
  const std::int64_t size = integerOf(value).value_or(-1);
  if (size < 0)
    refuse("{:.60} must be an integer from 0", dumpJson(value));
  return size;
}

void applyTrait(const std::string &word, Layer &layer) {
  constexpr std::string_view kGroup = "group-", kForced = "as-";
  if (const Format *format = formatNamed(word)) {
    layer.quantization = format->quantization;
  } else if (word.starts_with(kGroup)) {
    layer.blockRows = std::max<std::int64_t>(layer.blockRows, 1);
    layer.blockColumns = sizeFrom(word.substr(kGroup.size()));
  } else if (word.starts_with(kForced)) {
    const compiler::Target &path = compiler::targetNamed(word.substr(kForced.size()));
    // The path stays a forced one in a table that was renamed for a GPU of its architecture.
    layer.target = forcedTarget(path, path.chip == layer.target->chip ? compiler::kHopper : *layer.target);
  } else if (word == "unsigned") {
    layer.unsignedWeights = true;
  } else if (word == "ungated") {
    layer.activation = activationOf("silu_no_mul");
  } else if (word == "quantized-input") {
    layer.input = layer.blockColumns > 0 ? Input::ScaledGroups : Input::ScaledRows;
  } else if (word == "power-of-two") {
    layer.powerOfTwoScales = true;
  } else if (word == "batch-invariant") {
    layer.batchInvariant = true;
  } else {
    refuse("format 1 has no trait \"{:.60}\"", word);
  }
}

} // namespace

Layer layerFromSidecarFormat1(const Json &model, const fs::path &table) {
  const std::int64_t routedExperts = sizeFrom(model.at("global_experts"));
  const TableName name = TableName::parse(table.filename().string())
                             .value_or(TableName{.experts = routedExperts, .device = "", .dtype = ""});
  const Format *named = formatNamed(name.dtype);
  Layer layer{.experts = name.experts,
              .topk = sizeFrom(model.at("topk")),
              .hidden = sizeFrom(model.at("hidden")),
              .intermediate = name.intermediate,
              .globalExperts = routedExperts == name.experts ? 0 : routedExperts,
              .quantization = named ? named->quantization : Quantization::None,
              .blockRows = name.blockRows,
              .blockColumns = name.blockColumns,
              .target = gpuNamed(name.device).target};
  std::istringstream traits(model.value("traits", ""));
  for (std::string word; traits >> word;)
    applyTrait(word, layer);

  const Format &format = layer.format();
  // SGLang's name may also lie in vLLM's place, where only a width that no layer has gives it away.
  if (format.servers.sglangCountsBytes &&
      (serverReading(table) == Server::Sglang || name.intermediate % 8 != 0))
    layer.intermediate = name.intermediate * 8 / format.bits;
  layer.scaling = scalingOf(format, layer.blockColumns > 0, name.perChannel);
  if (layer.blockRows == 1)
    layer.scales =
        format.fixedScaleType.value_or(format.quantizesActivations() ? DType::F32 : layer.activations);
  layer.staticIntermediateScale = model.at("static_scales");
  layer.staticInputScale = layer.staticIntermediateScale && layer.input == Input::Plain;
  return layer;
}

} // namespace moejit::runtime
