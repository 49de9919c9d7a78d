// NVIDIA's Model Optimizer. Its `config_groups` only restate `quant_algo`, and the servers do not read them.

#include "runtime/support/messages.h"
#include "tuner/models/quantization/methods.h"

namespace moejit::tuner {
namespace {

using namespace runtime;

WeightFormat formatOfAlgorithm(const std::string &algorithm, std::optional<std::int64_t> groupSize) {
  if (algorithm.find("nvfp4") != std::string::npos)
    return WeightFormat::nvfp4(!algorithm.starts_with("w4a16") && !algorithm.starts_with("w4a8"));
  if (algorithm == "mxfp8")
    return WeightFormat::mxfp8();
  if (algorithm == "fp8")
    return {.dtype = "fp8_w8a8", .staticScales = true};
  if (algorithm == "fp8_per_channel_per_token")
    return {.dtype = "fp8_w8a8", .perChannel = true};
  if (algorithm == "w8a16_fp8")
    return {"fp8_w8a16"};
  if (algorithm.empty())
    refuse("ModelOpt's quant_algo is missing");
  if (!isAmong(algorithm, "fp8_pb_wo fp8_block_scales int8_pb_wo"))
    return {algorithm};
  const bool floats = algorithm.starts_with("fp8");
  const std::int64_t size = groupSize.value_or(floats ? 128 : 0);
  if (size < 1)
    refuse("the quant_algo {} needs a positive group_size", algorithm);
  return floats ? WeightFormat{.dtype = "fp8_w8a8", .blockShape = std::array{size, size}}
                : WeightFormat{.dtype = "int8_w8a16", .groupSize = size};
}

WeightFormat formatOfEntry(const Fields &entry) {
  return formatOfAlgorithm(entry.word("quant_algo"), entry.integer("group_size"));
}

/// None unless `quantized_layers` lists the experts or their parts.
std::optional<WeightFormat> listedFormat(const Json &quantizedLayers, const ExpertsModule &experts) {
  std::optional<WeightFormat> found;
  for (const auto &[name, entry] : quantizedLayers.items()) {
    if (!experts.holds(name))
      continue;
    const WeightFormat format = formatOfEntry(Fields(entry));
    if (found && found != format)
      refuse("quantized_layers gives {} both {} and {}", experts.path, found->dtype, format.dtype);
    found = format;
  }
  return found;
}

} // namespace

FormatRule readModelOpt(const QuantizationConfig &config) {
  const Fields &fields = config.fields;
  const std::string algorithm = fields.word(fields.has("moe_quant_algo") ? "moe_quant_algo" : "quant_algo");
  const Json &quantizedLayers = fields.object("quantized_layers");
  const bool mixed = algorithm == "mixed_precision";
  auto isListed = [&](const ExpertsModule &experts) {
    return listedFormat(quantizedLayers, experts).has_value();
  };
  auto namesExperts = [](const auto &entry) { return entry.key().find(".experts") != std::string::npos; };
  if (mixed && quantizedLayers.empty())
    refuse("quant_algo is MIXED_PRECISION, but no quantized_layers says which modules have which format");
  if (mixed && std::ranges::none_of(config.experts, isListed))
    for (const auto &entry : quantizedLayers.items())
      if (namesExperts(entry) && !entry.key().starts_with("mtp"))
        refuse("quantized_layers has {:.200}, which is none of this model's modules, such as {}", entry.key(),
               config.experts.front().path);

  // A conversion of an FP8 checkpoint keeps its quant_method, and the format of the modules that it left
  // alone.
  const bool converted = isAmong(config.method, "fp8 deepseek_v4_fp8 mxfp8");
  return [=, &config, &quantizedLayers,
          excluded = patternsIn(fields, {"ignore", "exclude_modules"}, Syntax::Substring),
          unconverted = patternsIn(fields, {"ignored_layers", "modules_to_not_convert"}, Syntax::Path)](
             const ExpertsModule &experts) {
    if (!anySelects(excluded, experts) && !anySelects(unconverted, experts)) {
      if (!mixed)
        return formatOfAlgorithm(algorithm, fields.integer("group_size"));
      if (const auto format = listedFormat(quantizedLayers, experts))
        return *format;
    }
    return converted ? readUniform(config)(experts) : WeightFormat();
  };
}

} // namespace moejit::tuner
