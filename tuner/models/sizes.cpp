#include "tuner/models/sizes.h"

#include "runtime/support/messages.h"

#include <fmt/ranges.h>
#include <set>

namespace moejit::tuner {
namespace {

using namespace runtime;

/// Names for one field, which must agree where a config has several.
using Spellings = std::vector<std::string_view>;

const Spellings kExperts{"n_routed_experts", "num_routed_experts", "num_local_experts", "num_experts",
                         "moe_num_experts"};
const Spellings kTopk{"num_experts_per_tok",
                      "num_experts_per_token",
                      "experts_per_token",
                      "top_k_experts",
                      "moe_top_k",
                      "moe_topk",
                      "moe_k"};
const Spellings kLatentHidden{"moe_latent_size", "moe_hidden_size", "routed_expert_hidden_size"};
const Spellings kHidden{"hidden_size", "d_model", "dim"};
const Spellings kMoeWidth{"moe_intermediate_size", "expert_intermediate_size", "expert_ffn_hidden_size",
                          "expert_hidden_dim"};
const Spellings kPlainWidth{"intermediate_size", "ffn_hidden_size"};

/// Every value that these fields have in any layer, and how a message quotes them.
struct Readings {
  std::set<std::int64_t> values;
  std::set<std::string> quotes;

  Readings(const Fields &config, const Spellings &spellings) {
    for (const std::string_view key : spellings) {
      add("", key, config[key]);
      for (const char *overrides : {"per_layer_config", "block_configs"})
        for (const Json &layer : config[overrides])
          if (layer.contains(key))
            add(overrides, key, layer[key]);
    }
  }

  /// A list has a value for each layer.
  void add(std::string_view place, std::string_view key, const Json &value) {
    if (value.is_null() || integerOf(value) == 0)
      return;
    quotes.insert(fmt::format("{}{}{} is {:.60}", key, place.empty() ? "" : " in ", place, value.dump()));
    for (const Json &item : value)
      values.insert(integerOf(item).value_or(0));
  }
};

/// Reads the first of `choices` that the config has.
std::int64_t readSize(const Fields &config, const std::vector<Spellings> &choices, std::int64_t familyDefault,
                      const std::string &flag, Doubts &doubts) {
  for (const Spellings &spellings : choices) {
    const auto [values, quotes] = Readings(config, spellings);
    if (quotes.empty())
      continue;
    if (values.size() == 1 && *values.begin() > 0)
      return *values.begin();
    doubts.gaps[flag] = fmt::format("{:.400}, which is not one positive integer",
                                    fmt::format("{}", fmt::join(quotes, " and ")));
    return 0;
  }
  const std::string lack = fmt::format("it has none of {}", fmt::join(choices.back(), ", "));
  // A null or a 0 is how a dense member of a family says so.
  const bool turnedOff =
      std::ranges::any_of(choices.back(), [&](std::string_view key) { return config.mentions(key); });
  if (familyDefault == 0 || turnedOff) {
    doubts.gaps[flag] = lack + (flag == "--experts" ? ". A dense model has nothing to tune" : "");
    return 0;
  }
  doubts.caveats.emplace(flag, fmt::format("{}, so the family's default of {} is used", lack, familyDefault));
  return familyDefault;
}

std::vector<Spellings> widthChoices(const Fields &config, WidthField field) {
  if (field == WidthField::Plain ||
      (field == WidthField::PlainBesideDense && config.has("dense_intermediate_size")))
    return {kPlainWidth};
  if (field == WidthField::MoeElsePlain)
    return {kMoeWidth, kPlainWidth};
  return {kMoeWidth};
}

/// The text experts' values, of fields that list the vision experts' too.
Json textExpertFields(const Fields &config, Doubts &doubts) {
  Json fields = Json::object();
  for (const auto &[key, flag] :
       {std::pair("moe_intermediate_size", "--intermediate"), {"moe_num_experts", "--experts"}})
    if (const Json &list = config[key]; list.is_array() && list.size() == 2 && list[0] != list[1]) {
      fields[key] = list[0];
      doubts.caveats.emplace(flag, fmt::format("{} is {:.60} for the vision experts, but this names the text "
                                               "experts",
                                               key, list[1].dump()));
    }
  return fields;
}

} // namespace

bool countsExperts(const Json &object) {
  return std::ranges::any_of(kExperts, [fields = Fields(object)](std::string_view key) {
    return fields.has(key) && integerOf(fields[key]) != 0;
  });
}

void readSizes(const Fields &config, const Family &family, Model &model) {
  Doubts &doubts = model.doubts;
  const Json text =
      family.width == WidthField::FirstOfTextAndVision ? textExpertFields(config, doubts) : Json();
  const Fields fields = config.overriddenBy(text);
  model.experts = readSize(fields, {kExperts}, family.sizes.experts, "--experts", doubts);
  model.topk = readSize(fields, {kTopk}, family.sizes.topk, "--topk", doubts);
  model.hidden = readSize(fields, {kLatentHidden, kHidden}, family.sizes.hidden, "--hidden", doubts);
  model.intermediate = readSize(fields, widthChoices(fields, family.width), family.sizes.intermediate,
                                "--intermediate", doubts);
  model.narrowestShard = fields.integer("min_moe_intermediate_per_partition").value_or(0);
}

} // namespace moejit::tuner
