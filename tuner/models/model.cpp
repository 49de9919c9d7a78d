#include "tuner/models/model.h"

#include "runtime/moe/activation.h"
#include "runtime/support/messages.h"
#include "runtime/tables/json_text.h"

#include <set>

namespace moejit::tuner {
namespace {

using namespace runtime;

constexpr size_t kMostMebibytes = 64, kMostExpertScopes = 1000, kLongestPath = 500;

/// Spellings of one field. A later group counts only if the config has none of an earlier one.
using Spellings = std::vector<std::vector<std::string>>;

const Spellings kExperts{
    {"n_routed_experts", "num_routed_experts", "num_local_experts", "num_experts", "moe_num_experts"}};
const Spellings kTopk{{"num_experts_per_tok", "num_experts_per_token", "experts_per_token", "top_k_experts",
                       "moe_top_k", "moe_topk", "moe_k"}};
const Spellings kHidden{{"moe_latent_size", "routed_expert_hidden_size"}, {"hidden_size", "d_model", "dim"}};
const Spellings kIntermediate{
    {"moe_intermediate_size", "expert_intermediate_size", "expert_ffn_hidden_size", "expert_hidden_dim"},
    {"intermediate_size", "ffn_hidden_size"}};

/// An object with those around it, innermost first. A field may be in any of them.
struct Scope {
  std::string path;
  std::vector<const Json *> objects;

  const Json &operator[](const std::string &key) const {
    static const Json kAbsent;
    for (const Json *object : objects)
      if (const auto found = object->find(key); found != object->end() && !found->is_null())
        return *found;
    return kAbsent;
  }

  Scope inner(const std::string &key, const Json &object) const {
    Scope scope{path + (path.empty() ? "" : ".") + key, objects};
    scope.path.resize(std::min(scope.path.size(), kLongestPath));
    scope.objects.insert(scope.objects.begin(), &object);
    return scope;
  }
};

/// Sets `gap`, and gives 0, unless the fields agree on one positive integer. A list has one for each layer.
std::int64_t readSize(const Scope &scope, const Spellings &spellings, std::string &gap) {
  for (const std::vector<std::string> &group : spellings) {
    std::set<std::int64_t> values;
    std::vector<std::string> found;
    for (const std::string &key : group) {
      const Json &value = scope[key];
      if (value.is_null() || integerOf(value) == 0)
        continue;
      found.push_back(fmt::format("{} is {:.60}", key, value.dump()));
      for (const Json &item : value)
        values.insert(integerOf(item).value_or(0));
    }
    if (values.size() == 1 && *values.begin() > 0)
      return *values.begin();
    if (!found.empty()) {
      gap = fmt::format("{}, which is not one positive integer", fmt::join(found, " and "));
      return 0;
    }
  }
  gap = fmt::format("it has none of {}", fmt::join(spellings.back(), ", "));
  return 0;
}

void findExperts(const Scope &scope, const std::string &file, std::vector<Scope> &found) {
  const Json &own = *scope.objects.front();
  const size_t before = found.size();
  for (const auto &[key, value] : own.items())
    if (value.is_object() && key != "quantization_config")
      findExperts(scope.inner(key, value), file, found);
  auto counts = [&](const std::string &key) {
    return own.contains(key) && !own[key].is_null() && integerOf(own[key]) != 0;
  };
  if (found.size() == before && std::ranges::any_of(kExperts.front(), counts))
    found.push_back(scope);
  if (found.size() > kMostExpertScopes)
    refuse("{} has experts in more than {} objects", file, kMostExpertScopes);
}

/// The object that describes the experts. Of several, the text model's counts.
Scope expertScope(Scope scope, const std::string &prefix, const std::string &file) {
  std::istringstream keys(prefix);
  for (std::string key; std::getline(keys, key, '.');) {
    const Json &object = *scope.objects.front();
    if (!object.contains(key) || !object[key].is_object())
      refuse("--model-prefix: {} has no object {}", file, key);
    scope = scope.inner(key, object[key]);
  }
  std::vector<Scope> found;
  findExperts(scope, file, found);
  for (const char *word : {"thinker", "text"}) {
    auto lacks = [&](const Scope &other) { return other.path.find(word) == std::string::npos; };
    if (!std::ranges::all_of(found, lacks))
      std::erase_if(found, lacks);
  }
  if (found.size() > 1)
    refuse("{} has experts in {} and in {}; choose with --model-prefix", file, found[0].path, found[1].path);
  if (found.empty() && scope["text_config"].is_object())
    return scope.inner("text_config", scope["text_config"]);
  return found.empty() ? scope : found.front();
}

std::string textOf(const Json &value) {
  std::string text = value.is_string() ? value.get<std::string>() : value.dump();
  std::ranges::transform(text, text.begin(), [](unsigned char c) { return std::tolower(c); });
  return text;
}

void readBlockShape(const Json &shape, Model &model) {
  if (shape.is_null())
    return;
  if (!shape.is_array() || shape.size() != 2 || integerOf(shape[0]) < 1 || integerOf(shape[1]) < 1)
    refuse("the block size must be two positive integers, but is {:.60}", shape.dump());
  model.blockShape = {integerOf(shape[0]).value_or(0), integerOf(shape[1]).value_or(0)};
}

/// A scheme of compressed-tensors.
void readScheme(const Json &group, Model &model) {
  const Json &weightFields = group.at("weights"), &inputFields = Scope{"", {&group}}["input_activations"];
  const Scope weights{"", {&weightFields}}, inputs{"", {&inputFields}};
  const std::int64_t bits = integerOf(weights["num_bits"]).value_or(8);
  const bool floats = textOf(weights["type"]) == "float";
  if (floats && bits == 4) {
    model.dtype = integerOf(weights["group_size"]) == 16 ? "nvfp4" : "mxfp4_w4a16";
    return;
  }
  model.dtype = fmt::format("{}{}_w{}a{}", floats ? "fp" : "int", bits, bits,
                            integerOf(inputs["num_bits"]).value_or(16));
  model.perChannel = textOf(weights["strategy"]) == "channel";
  model.groupSize = std::max<std::int64_t>(integerOf(weights["group_size"]).value_or(0), 0);
  model.zeroPoints = textOf(weights["symmetric"]) == "false";
  model.staticScales = textOf(inputs["dynamic"]) == "false";
  readBlockShape(weights["block_structure"], model);
}

void readFormat(const Scope &scope, Model &model) {
  model.halfActivations =
      textOf(scope["torch_dtype"].is_null() ? scope["dtype"] : scope["torch_dtype"]) == "float16";
  model.dtype = model.halfActivations ? "fp16" : "bf16";
  const Json *fields = &scope["quantization"];
  for (const char *key : {"compression_config", "quantization_config"})
    fields = scope[key].is_null() ? fields : &scope[key];
  if (!fields->is_object() || fields->empty())
    return;
  const Scope quantization{"", {fields}};
  const std::string method = textOf(quantization["quant_method"]),
                    algorithm = textOf(quantization["quant_algo"]);
  if (textOf(scope["expert_dtype"]) == "fp4" || method == "mxfp4") {
    model.dtype = "mxfp4_w4a16";
  } else if (const Json &groups = quantization["config_groups"]; groups.is_object() && !groups.empty()) {
    auto namesExperts = [](const Json &group) {
      return group.value("targets", Json()).dump().find("expert") != std::string::npos;
    };
    const auto own = std::ranges::find_if(groups, namesExperts);
    readScheme(own == groups.end() ? groups.front() : *own, model);
  } else if (method == "fp8" || method == "fbgemm_fp8" || algorithm == "fp8" ||
             algorithm == "fp8_per_channel_per_token") {
    model.dtype = "fp8_w8a8";
    model.perChannel = method == "fbgemm_fp8" || algorithm == "fp8_per_channel_per_token";
    model.powerOfTwoScales = textOf(quantization["scale_fmt"]) == "ue8m0";
    model.staticScales = algorithm == "fp8" || textOf(quantization["activation_scheme"]) == "static";
    readBlockShape(quantization["weight_block_size"], model);
  } else if (const auto bits = integerOf(quantization["bits"])) {
    model.dtype = fmt::format("int{0}_w{0}a16", *bits);
    model.groupSize = std::max<std::int64_t>(integerOf(quantization["group_size"]).value_or(0), 0);
    model.zeroPoints = textOf(quantization["zero_point"]) == "true" || textOf(quantization["sym"]) == "false";
  } else {
    model.dtype = algorithm != "null" ? algorithm
                  : method != "null"  ? method
                                      : "quantised (but with no quant_method)";
  }
}

void readActivation(const Scope &scope, Model &model) {
  static const std::map<std::string, std::string> kSpellings{
      {"swiglu", "silu"},        {"swish", "silu"},
      {"gelu_new", "gelu_tanh"}, {"gelu_pytorch_tanh", "gelu_tanh"},
      {"relu2", "relu2_no_mul"}, {"swigluoai", "swigluoai_uninterleave"}};
  auto number = [&](const char *key) {
    return scope[key].is_number() && scope[key].get<double>() > 0 ? std::optional(scope[key].get<double>())
                                                                  : std::nullopt;
  };
  for (const char *key : {"hidden_act", "hidden_activation", "mlp_hidden_act"})
    model.activation = scope[key].is_string() ? textOf(scope[key]) : model.activation;
  if (const auto found = kSpellings.find(model.activation); found != kSpellings.end())
    model.activation = found->second;
  if (model.activation == "situ") {
    const std::optional<double> up = number("activation_situ_linear_beta");
    model.activation = fmt::format(
        "def activation(gate, up):\n    return {0:#} * tanh(gate / {0:#}) * sigmoid(gate) * {1}\n",
        number("activation_situ_beta").value_or(1), up ? fmt::format("{0:#} * tanh(up / {0:#})", *up) : "up");
  }
  // These two families say what is special about their experts only by their name.
  const std::string family = textOf(scope["model_type"]);
  model.activation = family == "gpt_oss" ? "swigluoai" : model.activation;
  model.biases = family == "gpt_oss" || textOf(scope["mlp_bias"]) == "true";
  model.weightOnInput = family.starts_with("llama4");
  model.alpha = number("swiglu_alpha");
  model.beta = number("swiglu_beta");
  model.limit = number("swiglu_limit");
  // A model that names swigluoai means gpt-oss's constants, unless it gives others.
  if (model.activation == "swigluoai_uninterleave") {
    const Activation gptOss = activationOf("swigluoai");
    model.alpha = model.alpha.value_or(gptOss.alpha);
    model.beta = model.beta.value_or(gptOss.beta);
    model.limit = model.limit.value_or(gptOss.limit);
  }
}

Json readJson(const fs::path &path) { return parseJson(readFile(path, kMostMebibytes), path.string()); }

} // namespace

Model readModel(const fs::path &config, const std::string &prefix) {
  const Json root = readJson(config);
  if (!root.is_object())
    refuse("{}:1: a model's config must be an object", config.string());
  const Scope scope = expertScope({"", {&root}}, prefix, config.string());
  Model model;
  model.experts = readSize(scope, kExperts, model.gaps["experts"]);
  model.topk = readSize(scope, kTopk, model.gaps["topk"]);
  model.hidden = readSize(scope, kHidden, model.gaps["hidden"]);
  model.intermediate = readSize(scope, kIntermediate, model.gaps["intermediate"]);
  readActivation(scope, model);
  try {
    readFormat(scope, model);
    // ModelOpt keeps the format in a file of its own.
    if (const fs::path other = config.parent_path() / "hf_quant_config.json";
        model.dtype.ends_with("p16") || model.dtype == "bf16")
      if (std::error_code ignored; fs::exists(other, ignored)) {
        const Json extra = readJson(other);
        readFormat(scope.inner("", extra), model);
      }
  } catch (const std::exception &error) {
    refuse("{}: cannot read the quantization_config: {}", config.string(), error.what());
  }
  return model;
}

} // namespace moejit::tuner
