// Users' files hold these keys and words, so none may change its spelling or its meaning.

#include "runtime/layer/layer_json.h"

#include "runtime/cuda/gpu.h"
#include "runtime/support/messages.h"

#include <cmath>
#include <fmt/ranges.h>
#include <limits>

namespace moejit::runtime {
namespace {

/// Calls `visit(key, field)` for each field. The bindings stop compiling when a struct gains one.
template <typename MaybeConstLayer, typename Visit>
void forEachField(MaybeConstLayer &layer, Visit visit) {
  auto &[experts, topk, hidden, intermediate, activations, activation, routerWeight, ids, globalExperts,
         w1Bias, w2Bias, quantization, scaling, blockRows, blockColumns, scales, unsignedWeights, zeroPoints,
         stridedScales, w1Alignment, w2Alignment, scaleAlignment, input, staticInputScale,
         staticIntermediateScale, powerOfTwoScales, batchInvariant, target] = layer;
  auto &[name, source, halves, alpha, beta, limit] = activation;
  visit("experts", experts);
  visit("global_experts", globalExperts);
  visit("topk", topk);
  visit("hidden", hidden);
  visit("intermediate", intermediate);
  visit("activations_dtype", activations);
  visit("activation", name);
  visit("activation_source", source);
  visit("activation_inputs", halves);
  visit("gemm1_alpha", alpha);
  visit("gemm1_beta", beta);
  visit("gemm1_clamp_limit", limit);
  visit("router_weight", routerWeight);
  visit("ids_dtype", ids);
  visit("w1_bias_dtype", w1Bias);
  visit("w2_bias_dtype", w2Bias);
  visit("quantization", quantization);
  visit("scaling", scaling);
  visit("block_rows", blockRows);
  visit("block_columns", blockColumns);
  visit("scales_dtype", scales);
  visit("unsigned_weights", unsignedWeights);
  visit("zero_points", zeroPoints);
  visit("strided_scales", stridedScales);
  visit("w1_alignment", w1Alignment);
  visit("w2_alignment", w2Alignment);
  visit("scale_alignment", scaleAlignment);
  visit("input", input);
  visit("static_input_scale", staticInputScale);
  visit("static_intermediate_scale", staticIntermediateScale);
  visit("power_of_two_scales", powerOfTwoScales);
  visit("batch_invariant", batchInvariant);
  visit("architecture", target);
}

// The words for an enum's values, in their order.

std::vector<std::string_view> wordsFor(RouterWeight /*value*/) { return {"on_output", "on_input", "none"}; }
std::vector<std::string_view> wordsFor(Scaling /*value*/) { return {"none", "tensor", "channel", "block"}; }
std::vector<std::string_view> wordsFor(Input /*value*/) { return {"plain", "scaled_rows", "scaled_groups"}; }

std::vector<std::string_view> wordsFor(Quantization /*value*/) {
  std::vector<std::string_view> words{"none"};
  for (const Format &format : quantizedFormats())
    words.push_back(format.name);
  return words;
}

std::vector<std::string_view> wordsFor(DType /*value*/) {
  std::vector<std::string_view> words;
  for (int dtype = 0; dtype <= static_cast<int>(DType::U8); ++dtype)
    words.push_back(nameOf(static_cast<DType>(dtype)));
  return words;
}

template <typename Field>
concept Enum = std::is_enum_v<Field>;

/// Between the architecture of a forced code path and its GPU's, as in "sm_80 on sm_90a".
constexpr std::string_view kOn = " on ";

Json encode(bool field) { return field; }
Json encode(std::int64_t field) { return field; }
Json encode(const std::string &field) { return field; }
Json encode(Enum auto field) { return wordsFor(field).at(static_cast<size_t>(field)); }
Json encode(std::optional<DType> field) { return field ? encode(*field) : Json(); }

/// JSON has no infinity.
Json encode(double field) { return std::isinf(field) ? Json(field > 0 ? "inf" : "-inf") : Json(field); }

Json encode(const compiler::Target *field) {
  if (field->host == compiler::targetNamed(field->name).chip)
    return field->name;
  return fmt::format("{}{}{}", field->name, kOn, compiler::plainPathOf(field->host).name);
}

/// A value that is being read, with its key for messages.
struct Entry {
  const std::string &key;
  const Json &value;

  void expect(bool holds, std::string_view kind) const {
    if (!holds)
      refuse("a layer's {} must be {}, but is {:.60}", key, kind, dumpJson(value));
  }

  void decode(bool &field) const {
    expect(value.is_boolean(), "true or false");
    field = value;
  }

  void decode(std::int64_t &field) const {
    field = integerOf(value).value_or(-1);
    expect(field >= 0, "an integer from 0");
  }

  void decode(std::string &field) const {
    expect(value.is_string(), "a string");
    field = value;
  }

  template <Enum Field>
  void decode(Field &field) const {
    const std::vector<std::string_view> words = wordsFor(field);
    const auto found = std::ranges::find(words, value.is_string() ? value.get<std::string>() : "");
    expect(found != words.end(), fmt::format("one of {}", fmt::join(words, ", ")));
    field = static_cast<Field>(found - words.begin());
  }

  void decode(std::optional<DType> &field) const {
    if (!value.is_null())
      decode(field.emplace());
  }

  void decode(double &field) const {
    expect(value.is_number() || value == "inf" || value == "-inf", R"(a number, "inf" or "-inf")");
    constexpr double kInfinity = std::numeric_limits<double>::infinity();
    field = value.is_number() ? value.get<double>() : value == "inf" ? kInfinity : -kInfinity;
  }

  void decode(const compiler::Target *&field) const {
    std::string text;
    decode(text);
    const size_t on = text.find(kOn);
    field = &compiler::targetNamed(text.substr(0, on));
    if (on != std::string::npos)
      field = forcedTarget(*field, compiler::targetNamed(text.substr(on + kOn.size())));
  }
};

} // namespace

Json toJson(const Layer &layer) {
  Json object;
  forEachField(layer, [&](const char *key, const auto &field) { object[key] = encode(field); });
  return object;
}

Layer layerFromJson(const Json &object) {
  if (!object.is_object())
    refuse("a layer must be an object, but is {:.60}", dumpJson(object));
  Layer layer;
  for (const auto &item : object.items()) {
    bool known = false;
    forEachField(layer, [&](std::string_view key, auto &field) {
      if (key != item.key())
        return;
      Entry{item.key(), item.value()}.decode(field);
      known = true;
    });
    if (!known)
      refuse("a layer has no key \"{:.60}\"", item.key());
  }
  if (const std::int64_t halves = layer.activation.halves; halves != 1 && halves != 2)
    refuse("a layer's activation_inputs must be 1 or 2, but is {}", halves);
  return layer;
}

} // namespace moejit::runtime
