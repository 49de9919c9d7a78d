#include "tuner/models/quantization/quantization.h"

#include "runtime/support/messages.h"
#include "tuner/models/quantization/methods.h"

#include <fmt/ranges.h>
#include <ranges>

namespace moejit::tuner {
namespace {

using namespace runtime;

/// Layers for multi-token prediction are numbered after the model's own.
constexpr std::int64_t kMostDraftLayers = 3;

struct Method {
  std::string_view names; ///< Values of `quant_method`, separated by spaces.
  FormatRule (*read)(const QuantizationConfig &);
  /// The fields that `read` follows, then those that do not bear on the experts' format.
  std::string_view followed, irrelevant;
};

/// A conversion may keep the original's expert_dtype, which only FP8 configs follow.
constexpr std::string_view kIrrelevantToAll =
    "quant_method expert_dtype version producer lm_head packed_modules_mapping modules_to_convert";
constexpr std::array kIrrelevantPrefixes{"kv_cache", "attention_", "index_", "engram_"};

constexpr Method kUniform{
    "fp8 deepseek_v4_fp8 mxfp8 mxfp4 gpt_oss_mxfp4 fbgemm_fp8 w8a8_fp8 w8a8_int8 blockwise_int8 experts_int8 "
    "minimax_m3_nvfp4 w4afp8",
    readUniform,
    "activation_scheme fmt scale_fmt weight_block_size ignored_layers modules_to_not_convert store_dtype "
    "routed_experts_quant_method expert_block_size expert_scale_fmt expert_global_scale",
    "activation_scale_ub"};
constexpr Method kModelOpt{"", readModelOpt,
                           "quant_algo moe_quant_algo group_size quantized_layers ignore exclude_modules",
                           "config_groups has_zero_point pre_quant_scale"};
constexpr Method kCompressedTensors{"compressed-tensors compressed_tensors", readCompressedTensors,
                                    "config_groups ignore",
                                    "format quantization_status global_compression_ratio"};
constexpr std::array kMethods{
    kUniform,
    kCompressedTensors,
    Method{"quark quark_mxfp4", readQuark, "global_quant_config layer_quant_config exclude",
           "export quant_mode algo_config softmax_quant_spec"},
    Method{"awq auto_awq awq_marlin", readAwq,
           "bits w_bit group_size q_group_size zero_point desc_act modules_to_not_convert",
           "backend do_fuse fuse_max_seq_len modules_to_fuse exllama_config"},
    Method{
        "gptq auto_gptq gptq_marlin", readGptq,
        "bits group_size sym desc_act dynamic modules_in_block_to_quantize modules_to_not_convert",
        "checkpoint_format format pack_dtype meta damp_percent damp_auto_increment static_groups "
        "true_sequential act_group_aware model_name_or_path model_file_base_name backend batch_size dataset "
        "tokenizer use_exllama exllama_config use_cuda_fp16 cache_block_outputs model_seqlen pad_token_id "
        "autoround_version provider"},
    Method{
        "auto-round auto_round inc", readAutoRound,
        "bits group_size sym data_type act_bits extra_config block_name_to_quantize to_quant_block_names "
        "modules_to_not_convert",
        "packing_format backend autoround_version iters lr minmax_lr nsamples seqlen batch_size dataset amp "
        "gradient_accumulate_steps enable_minmax_tuning enable_quanted_input low_gpu_mem_usage scale_dtype "
        "act_data_type act_dynamic act_group_size act_sym"}};

/// Null if it is not known.
const Method *methodOf(const Fields &fields) {
  const std::string name = fields.word("quant_method");
  const bool hasAlgorithm = fields.has("quant_algo") || fields.has("moe_quant_algo");
  if (name.starts_with("modelopt") || (hasAlgorithm && (name.empty() || isAmong(name, kUniform.names))))
    return &kModelOpt;
  if (name.empty() && fields.has("config_groups"))
    return &kCompressedTensors;
  if (name.empty())
    refuse("the model is quantised, but it has no quant_method");
  const auto *found =
      std::ranges::find_if(kMethods, [&](const Method &method) { return isAmong(name, method.names); });
  return found == kMethods.end() ? nullptr : found;
}

/// A field that nothing here follows may still change the format, and one that speaks of experts likely does.
void reportUnknownFields(const Fields &fields, const Method &method, Doubts &doubts) {
  const std::string known = fmt::format("{} {} {} {}", kIrrelevantToAll, method.followed, method.irrelevant,
                                        &method == &kModelOpt ? kUniform.followed : "");
  std::vector<std::string> unknown;
  for (const auto &entry : fields.objects().front()->items()) {
    const std::string &key = entry.key();
    if (entry.value().empty() || entry.value() == false || isAmong(key, known) ||
        std::ranges::any_of(kIrrelevantPrefixes, [&](const char *prefix) { return key.starts_with(prefix); }))
      continue;
    if (key.find("expert") != std::string::npos || key.find("moe") != std::string::npos)
      refuse("the quantisation field {:.60} is not known, and seems to be about the experts", key);
    unknown.push_back(key);
  }
  if (!unknown.empty())
    doubts.caveats.emplace("--dtype",
                           fmt::format("the format was read without these quantisation fields, which "
                                       "are not known: {:.400}",
                                       fmt::format("{}", fmt::join(unknown, ", "))));
}

/// Mistral's params.json has words of its own for FP8.
Json fromMistral(const Fields &fields) {
  if (fields.word("qformat_weight") != "fp8_e4m3")
    refuse("qformat_weight must be fp8_e4m3, but is {:.60}", fields.word("qformat_weight"));
  Json config{
      {"quant_method", "fp8"},
      {"activation_scheme", isAmong(fields.word("qscheme_act"), "no_scales block") ? "dynamic" : "static"}};
  if (fields.word("qscheme_weight") == "block")
    config["weight_block_size"] = Json::array({fields["block_size_out"], fields["block_size_in"]});
  if (fields.flag("use_ue8m0_for_qscales"))
    config["scale_fmt"] = "ue8m0";
  return config;
}

/// ModelOpt's own file, which a config.json may embed, nests its fields.
Json unwrapped(const Json &config) {
  const Fields fields(config);
  if (fields.has("qformat_weight"))
    return fromMistral(fields);
  return fields["quantization"].is_object() ? fields["quantization"] : config;
}

/// As in vLLM, the outermost object's counts. Empty if there is none.
Json embeddedConfig(const Fields &config) {
  for (const char *key : {"quantization_config", "compression_config", "quantization"})
    for (const Json *object : std::views::reverse(config.objects()))
      if (const Fields fields(*object); !fields.object(key).empty())
        return unwrapped(fields.object(key));
  return {};
}

/// The flags that name a format.
std::string flagsOf(const WeightFormat &format) {
  std::string flags = "--dtype " + format.dtype;
  if (format.blockShape)
    flags += fmt::format(" --block-shape {}", fmt::join(*format.blockShape, ","));
  if (format.groupSize > 0)
    flags += fmt::format(" --group-size {}", format.groupSize);
  for (const auto &[has, flag] : {std::pair(format.perChannel, " --per-channel"),
                                  {format.staticScales, " --static-scales"},
                                  {format.zeroPoints, " --zero-points"},
                                  {format.e8m0Scales, " --e8m0-scales"},
                                  {format.powerOfTwoScales, " --power-of-two-scales"}})
    flags += has ? flag : "";
  return flags;
}

WeightFormat formatOfMostLayers(const Json &quantization, const Checkpoint &checkpoint, Doubts &doubts) {
  const Fields fields(quantization);
  const Method *method = methodOf(fields);
  if (method == nullptr)
    return {fields.word("quant_method")};

  const bool isMultimodal = checkpoint.config.has("text_config");
  const ModuleNames names(quantization, checkpoint.family.block, isMultimodal, checkpoint.gated);
  QuantizationConfig config{fields, fields.word("quant_method"), checkpoint, {}, doubts};
  for (const std::int64_t layer : checkpoint.layers)
    config.experts.push_back(names.expertsOf(layer));
  for (std::int64_t draft = 1; draft <= kMostDraftLayers; ++draft)
    config.experts.push_back(names.expertsOf(checkpoint.layers.back() + draft));
  const FormatRule rule = method->read(config);
  const auto groups =
      groupLayers(checkpoint.layers, [&](std::int64_t layer) { return rule(names.expertsOf(layer)); });
  reportUnknownFields(fields, *method, doubts);
  for (const auto &[format, layers] : std::span(groups).subspan(1))
    doubts.caveats.emplace("--dtype",
                           fmt::format("this names the format of most layers, but that of {} is {}",
                                       describeLayers(layers), flagsOf(format)));
  return groups.front().value;
}

} // namespace

WeightFormat readWeightFormat(const Checkpoint &checkpoint, Doubts &doubts) {
  const Json embedded = embeddedConfig(checkpoint.config);
  const fs::path path = checkpoint.folder / "hf_quant_config.json";
  std::error_code ignored;
  const Json separate = fs::exists(path, ignored) ? unwrapped(readConfigFile(path)) : Json();
  const Fields fields(embedded), separateFields(separate);
  // ModelOpt's file has a null quant_algo where only the KV cache is quantised.
  if (separate.is_null() || (separateFields.mentions("quant_algo") && !separateFields.has("quant_algo")))
    return embedded.empty() ? WeightFormat() : formatOfMostLayers(embedded, checkpoint, doubts);
  if (embedded.empty() || (fields.word("quant_algo") == "mixed_precision" && !fields.has("quantized_layers")))
    return formatOfMostLayers(separate, checkpoint, doubts);

  const WeightFormat format = formatOfMostLayers(embedded, checkpoint, doubts);
  if (methodOf(fields) != &kModelOpt)
    if (const WeightFormat other = formatOfMostLayers(separate, checkpoint, doubts);
        other.dtype != format.dtype)
      refuse("it says {}, but hf_quant_config.json beside it says {}", format.dtype, other.dtype);
  return format;
}

} // namespace moejit::tuner
