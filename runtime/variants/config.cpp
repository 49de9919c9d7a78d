#include "runtime/variants/config.h"

#include "runtime/jit/program.h"
#include "runtime/jit/sources.h"
#include "runtime/support/messages.h"

#include <algorithm>
#include <numeric>
#include <regex>

namespace moejit::runtime {
namespace {

bool isVariant(const Config &config) {
  return std::ranges::any_of(variants(), [&](const std::vector<std::string> &names) {
    return std::ranges::equal(names, config, {}, {}, &KernelConfig::name);
  });
}

} // namespace

std::int64_t KernelConfig::operator()(std::string_view tunable, std::int64_t absent) const {
  const auto found = tunables.find(tunable);
  return found == tunables.end() ? absent : integerOf(found->second);
}

std::int64_t integerOf(const Constant &choice) {
  const auto *flag = std::get_if<bool>(&choice);
  return flag ? *flag : std::get<std::int64_t>(choice);
}

const std::vector<std::vector<std::string>> &variants() {
  static const std::vector<std::vector<std::string>> kVariants{
      {"gate_up", "down"}, {"fused"}, {"gate_up_vector", "down_vector"}};
  return kVariants;
}

bool isShared(std::string_view tunable) { return std::ranges::count(kSharedTunables, tunable) > 0; }

std::int64_t inputGroup(const Layer &layer, std::int64_t step) {
  const bool grouped =
      layer.input == Input::Plain ? !layer.staticInputScale : layer.input == Input::ScaledGroups;
  return std::gcd(grouped && layer.quantizes() ? layer.blockColumns : 0, step);
}

std::int64_t intermediateGroup(const Layer &layer, std::int64_t chosen) {
  return chosen > 0 || !layer.quantizes() || layer.staticIntermediateScale ? chosen : layer.blockColumns;
}

std::shared_ptr<const compiler::Template> templateOf(const Layer &layer, const std::string &name) {
  return builtInTemplate(name, layer.activation.source);
}

std::vector<compiler::Declarations::Tunable> tunablesOf(const Layer &layer, const std::string &name) {
  return compiler::inspect(*templateOf(layer, name), parametersOf(layer)).tunables;
}

Parameters parametersOf(const Layer &layer, const KernelConfig &kernel) {
  Parameters parameters = parametersOf(layer);
  parameters.insert(kernel.tunables.begin(), kernel.tunables.end());
  // A value of the wrong type is left for the template to refuse.
  auto integer = [&](std::string_view tunable) {
    const auto found = parameters.find(tunable);
    const auto *value = found == parameters.end() ? nullptr : std::get_if<std::int64_t>(&found->second);
    return value ? *value : 0;
  };
  const auto quantizes = parameters.find("QUANTIZES");
  if (quantizes != parameters.end())
    parameters["X_GROUP"] = inputGroup(layer, quantizes->second == Constant(true) ? integer("BLOCK_K") : 0);
  return parameters;
}

std::string whyInvalid(const Layer &layer, const KernelConfig &kernel) try {
  const auto source = templateOf(layer, kernel.name);
  const Parameters parameters = parametersOf(layer, kernel);
  const compiler::Declarations declared = compiler::inspect(*source, parameters);
  if (!declared.violation.empty())
    return declared.violation;
  const bool complete = std::ranges::all_of(
      declared.tunables, [&](const auto &tunable) { return kernel.tunables.contains(tunable.name); });
  if (!complete || declared.tunables.size() != kernel.tunables.size())
    return kernel.name + " needs a value for each of its tunables, and no other";
  compiler::check(*source, parameters, *layer.target);
  return {};
} catch (const Error &error) {
  return error.what();
}

std::string whyInvalid(const Layer &layer, const Config &config) {
  if (!isVariant(config))
    return "these kernels do not make a layer";
  for (const KernelConfig &kernel : config)
    if (std::string reason = whyInvalid(layer, kernel); !reason.empty())
      return reason;
  for (const std::string_view tunable : kSharedTunables)
    if (config.front()(tunable) != config.back()(tunable))
      return fmt::format("the kernels must agree on {}", tunable);
  return {};
}

std::string describe(const Config &config) {
  std::string text;
  for (const KernelConfig &kernel : config)
    text += fmt::format("{}{}({})", text.empty() ? "" : " ", kernel.name, describe(kernel.tunables));
  return text;
}

Config parseConfig(const Layer &layer, std::string_view text) {
  static const std::regex kKernel(R"(\s*(\w+)\(((?:\s*\w+=\w+)*)\s*\)\s*)"), kSetting(R"((\w+)=(\w+))");
  constexpr size_t kLongest = 2000; // std::regex recurses for each character.
  Config config;
  std::cmatch match;
  for (const char *rest = text.data(), *end = rest + text.size(); rest != end; rest = match[0].second) {
    if (text.size() > kLongest ||
        !std::regex_search(rest, end, match, kKernel, std::regex_constants::match_continuous))
      refuse("a config is written like \"gate_up(BLOCK_M=16) down(BLOCK_N=64)\", not \"{:.80}\"", text);
    KernelConfig &kernel = config.emplace_back(KernelConfig{match[1], {}});
    for (std::cregex_iterator setting(match[2].first, match[2].second, kSetting), last; setting != last;
         ++setting)
      kernel.tunables[(*setting)[1]] = compiler::parseConstant((*setting).str(2));
  }
  if (!isVariant(config))
    refuse("the kernels of \"{}\" do not make a layer", text);
  for (KernelConfig &kernel : config)
    for (const auto &[name, choices] : tunablesOf(layer, kernel.name)) {
      const bool inherits = &kernel != &config.front() && isShared(name);
      kernel.tunables.emplace(name, inherits ? config.front().tunables.at(name) : choices.front());
    }
  return config;
}

} // namespace moejit::runtime
