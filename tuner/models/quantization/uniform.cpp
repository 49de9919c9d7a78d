#include "runtime/support/messages.h"
#include "tuner/models/quantization/methods.h"
#include "tuner/models/quantization/scheme.h"

namespace moejit::tuner {
namespace {

using namespace runtime;

/// The routed experts' format, where the config gives them one of their own. Otherwise empty.
std::string expertDtype(const QuantizationConfig &config) {
  const std::string inner = config.fields.word("expert_dtype"),
                    outer = config.checkpoint.config.word("expert_dtype");
  // A conversion to NVFP4 sets one field, and keeps the original's value in the other.
  if (inner == "nvfp4" || outer == "nvfp4")
    return "nvfp4";
  for (const char *key : {"routed_experts_quant_method", "store_dtype"})
    if (config.fields.has(key))
      return config.fields.word(key);
  if (!inner.empty() && !outer.empty() && inner != outer &&
      !(inner.ends_with("fp4") && outer.ends_with("fp4")))
    refuse("expert_dtype is {:.60}, but {:.60} in the quantization_config", outer, inner);
  if (!inner.empty() || !outer.empty())
    return inner.empty() ? outer : inner;
  if (!config.checkpoint.family.fp4Experts || !isAmong(config.method, "fp8 deepseek_v4_fp8"))
    return "";
  config.doubts.caveats.emplace(
      "--dtype", "it has no expert_dtype, so vLLM reads this family's experts as "
                 "MXFP4, as is done here. transformers reads them as --dtype fp8_w8a8 --block-shape 128,128");
  return "fp4";
}

WeightFormat fp4Format(const Fields &fields) {
  const std::int64_t group = fields.integer("expert_block_size").value_or(32);
  const WeightFormat format = formatOf({.weights = {.floats = true, .bits = 4}, .groupSize = group});
  const std::string scales = fields.word("expert_scale_fmt");
  if (format != WeightFormat::nvfp4() &&
      (fields.flag("expert_global_scale") || !(scales.empty() || scales.ends_with("e8m0"))))
    refuse("expert_scale_fmt and expert_global_scale describe neither MXFP4 nor NVFP4");
  return format;
}

WeightFormat eightBitFormat(const Fields &fields, bool floats) {
  const std::string activations = fields.word("activation_scheme"), encoding = fields.word("fmt"),
                    scales = fields.word("scale_fmt");
  if (!activations.empty() && !isAmong(activations, "dynamic static"))
    refuse("activation_scheme must be dynamic or static, but is {:.60}", activations);
  if (!scales.empty() && !isAmong(scales, "ue8m0 float float32 fp32"))
    refuse("scale_fmt must be ue8m0 or float, but is {:.60}", scales);
  if (fields.has("expert_block_size") || fields.has("expert_scale_fmt") || fields.flag("expert_global_scale"))
    refuse("expert_block_size, expert_scale_fmt and expert_global_scale are known only for FP4 experts");
  if (floats && !encoding.empty() && !isAmong(encoding, "e4m3 e4m3fn float8_e4m3fn"))
    return {"fp8_" + encoding};
  WeightFormat format = formatOf({.weights = {floats, 8},
                                  .inputs = {floats, 8},
                                  .blockShape = blockShapeIn(fields, "weight_block_size"),
                                  .staticInputs = activations == "static"});
  format.powerOfTwoScales = scales == "ue8m0" && format.blockShape;
  return format;
}

/// For the methods under which the experts may differ from the other weights.
WeightFormat overridableFormat(const QuantizationConfig &config) {
  const std::string experts = expertDtype(config);
  if (isAmong(experts, "fp4 mxfp4"))
    return fp4Format(config.fields);
  if (isAmong(experts, "nvfp4 mxfp8"))
    return experts == "nvfp4" ? WeightFormat::nvfp4() : WeightFormat::mxfp8();
  if (!experts.empty() && experts != "fp8")
    refuse("the experts are stored as {:.60} (expert_dtype, store_dtype or routed_experts_quant_method), "
           "which is "
           "not known",
           experts);
  if (config.method.ends_with("mxfp4"))
    return fp4Format(config.fields);
  return config.method == "mxfp8" ? WeightFormat::mxfp8() : eightBitFormat(config.fields, true);
}

WeightFormat formatOfMethod(const QuantizationConfig &config) {
  static const std::map<std::string, WeightFormat> kFixed{
      {"fbgemm_fp8", {.dtype = "fp8_w8a8", .perChannel = true}},
      {"w8a8_fp8", {.dtype = "fp8_w8a8", .perChannel = true}},
      {"w8a8_int8", {.dtype = "int8_w8a8", .perChannel = true}},
      {"experts_int8", {.dtype = "int8_w8a16", .perChannel = true}},
      {"minimax_m3_nvfp4", WeightFormat::nvfp4()},
      {"w4afp8", {.dtype = "int4_w4a8", .groupSize = 128, .staticScales = true}}};
  if (const auto fixed = kFixed.find(config.method); fixed != kFixed.end())
    return fixed->second;
  return config.method == "blockwise_int8" ? eightBitFormat(config.fields, false) : overridableFormat(config);
}

} // namespace

FormatRule readUniform(const QuantizationConfig &config) {
  return [format = formatOfMethod(config),
          ignored = patternsIn(config.fields, {"ignored_layers", "modules_to_not_convert"}, Syntax::Path)](
             const ExpertsModule &experts) { return anySelects(ignored, experts) ? WeightFormat() : format; };
}

} // namespace moejit::tuner
