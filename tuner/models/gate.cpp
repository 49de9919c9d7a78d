#include "tuner/models/gate.h"

#include "compiler/template.h"
#include "runtime/layer/activation.h"
#include "runtime/support/messages.h"

#include <span>

namespace moejit::tuner {
namespace {

using namespace runtime;

/// vLLM's name for a function of transformers.
std::string vllmName(const std::string &function) {
  if (isAmong(function, "swiglu swish"))
    return "silu";
  if (isAmong(function, "gelu_new gelu_fast gelu_accurate gelu_pytorch_tanh gelu_python_tanh"))
    return "gelu_tanh";
  // Only gpt-oss, whose family says so, alternates gate and up rows.
  return function == "swigluoai" ? "swigluoai_uninterleave" : function == "gelu_python" ? "gelu" : function;
}

std::string activationName(const Fields &config, const Family &family) {
  if (!family.activation.empty())
    return std::string(family.activation);
  if (config.has("mlp_hidden_act")) // Nemotron's field. Its experts have no gate.
    return vllmName(config.word("mlp_hidden_act")) + "_no_mul";
  if (config["ffn_act_fn"].is_object())
    return vllmName(Fields(config["ffn_act_fn"]).word("name"));
  for (const char *key : {"hidden_activation", "hidden_act", "activation_function", "ffn_act_fn"})
    if (config.has(key))
      return vllmName(config.word(key));
  return "silu";
}

/// The text of a value that tanh keeps within ±cap.
std::string softcapped(std::string_view value, double cap) {
  return fmt::format("{1} * tanh({0} / {1})", value, compiler::toString(cap));
}

/// The gates in which tanh caps a value.
std::optional<Gate> softcappedGate(const Fields &config, const std::string &name) {
  if (name == "situ")
    return Gate{name, config.positive("activation_situ_beta").value_or(1),
                config.positive("activation_situ_linear_beta")};
  const auto gateCap = config.positive("mlp_gate_softcap"), upCap = config.positive("mlp_up_softcap");
  if (gateCap)
    return Gate{"situ", gateCap, upCap};
  if (upCap)
    return Gate{fmt::format("def activation(gate, up):\n    return gate * sigmoid(gate) * {}\n",
                            softcapped("up", *upCap))};
  if (const auto cap = config.positive("activation_clamp_value")) {
    if (name != "relu2_no_mul")
      refuse("activation_clamp_value is not known to go with the activation {}", name);
    return Gate{fmt::format("def activation(x):\n    y = {}\n    return where(y < 0.0, 0.0, y * y)\n",
                            softcapped("x", *cap))};
  }
  return std::nullopt;
}

std::optional<double> limitOf(const Fields &config, std::int64_t layer) {
  for (const char *key : {"swiglu_limits", "expert_swiglu_limit_list"}) {
    const Json &limits = config[key];
    if (limits.is_null())
      continue;
    if (!limits.is_array())
      refuse("{} must be a list, but is {:.60}", key, limits.dump());
    const Json own{{key, layer < std::ssize(limits) ? limits[layer] : Json()}};
    return Fields(own).positive(key);
  }
  return config.positive("swiglu_limit");
}

Gate gateOfLayer(const Fields &config, const Family &family, std::int64_t layer) {
  Gate gate{activationName(config, family), config.positive("swiglu_alpha"), {}, limitOf(config, layer)};
  if (config["swiglu_beta"].is_number()) // 0 is a value, not a switch.
    gate.beta = config["swiglu_beta"].get<double>();
  if (const auto capped = softcappedGate(config, gate.activation)) {
    if (gate.alpha || gate.beta || gate.limit)
      refuse("swiglu_alpha, swiglu_beta and swiglu_limit are not known to go with this model's activation");
    return *capped;
  }
  if (gate.activation == "relu2" && !family.isKnown())
    refuse("some families with the activation relu2 have a gate, and others have none (relu2_no_mul)");
  if (gate.activation == "silu" && gate.alpha) {
    if (family.isKnown())
      refuse("it has a swiglu_alpha, which this family's SiLU does not take");
    gate.activation = "swigluoai_uninterleave";
  }
  if (gate.activation == "silu" && gate.limit && family.clampsAfterActivation)
    gate.activation = "swiglustep";
  // A model with gpt-oss's gate means its constants too, unless it gives others.
  if (gate.activation.starts_with("swigluoai")) {
    const Activation gptOss = activationOf("swigluoai");
    gate.alpha = gate.alpha.value_or(gptOss.alpha);
    gate.beta = gate.beta.value_or(gptOss.beta);
    gate.limit = gate.limit.value_or(gptOss.limit);
  }
  return gate;
}

} // namespace

Gate readGate(const Fields &config, const Family &family, const LayerIndices &layers, Doubts &doubts) {
  const auto groups =
      groupLayers(layers, [&](std::int64_t layer) { return gateOfLayer(config, family, layer); });
  for (const auto &[gate, own] : std::span(groups).subspan(1))
    doubts.caveats.emplace(
        "--activation", fmt::format("this names the gate of most layers, but that of {} is --activation {}{}",
                                    describeLayers(own), gate.activation,
                                    gate.limit ? fmt::format(" --gemm1-clamp-limit {}", *gate.limit) : ""));
  return groups.front().value;
}

} // namespace moejit::tuner
