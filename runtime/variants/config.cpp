#include "runtime/variants/config.h"

#include "runtime/jit/program.h"
#include "runtime/jit/sources.h"
#include "runtime/support/messages.h"
#include "runtime/variants/registry.h"

#include <algorithm>
#include <regex>

namespace moejit::runtime {
namespace {

bool isVariant(const Config &config) {
  return std::ranges::any_of(variants(), [&](const Variant *variant) {
    return std::ranges::equal(variant->kernels(), config, {}, {}, &KernelConfig::name);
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

std::shared_ptr<const compiler::Template> templateOf(const Layer &layer, const std::string &name) {
  return builtInTemplate("kernels/" + name, layer.activation.source);
}

Parameters parametersOf(const Layer &layer, const KernelConfig &kernel) {
  Parameters parameters = parametersOf(layer);
  parameters.insert(kernel.tunables.begin(), kernel.tunables.end());
  return parameters;
}

compiler::Declarations declarationsOf(const Layer &layer, const KernelConfig &kernel) {
  return compiler::inspect(*templateOf(layer, kernel.name), parametersOf(layer, kernel), *layer.target);
}

std::vector<Tunable> tunablesOf(const Layer &layer, const std::string &name) {
  return declarationsOf(layer, {name, {}}).tunables;
}

std::string whyInvalid(const Layer &layer, const KernelConfig &kernel) try {
  const compiler::Declarations declared = declarationsOf(layer, kernel);
  if (!declared.violation.empty())
    return declared.violation;
  const bool complete = std::ranges::all_of(
      declared.tunables, [&](const auto &tunable) { return kernel.tunables.contains(tunable.name); });
  if (!complete || declared.tunables.size() != kernel.tunables.size())
    return kernel.name + " needs a value for each of its tunables, and no other";
  compiler::check(*templateOf(layer, kernel.name), parametersOf(layer, kernel), *layer.target);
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
  for (const std::string &tunable : variantOf(config.front().name).sharedTunables())
    if (std::ranges::any_of(config,
                            [&](const auto &kernel) { return kernel(tunable) != config.front()(tunable); }))
      return fmt::format("the kernels must agree on {}", tunable);
  return {};
}

std::string describe(const Config &config) {
  std::string text;
  for (const KernelConfig &kernel : config)
    text += fmt::format("{}{}({})", text.empty() ? "" : " ", kernel.name, describe(kernel.tunables));
  return text;
}

Config parsePartialConfig(std::string_view text) {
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
  return config;
}

Config parseConfig(const Layer &layer, std::string_view text) {
  Config config = parsePartialConfig(text);
  for (KernelConfig &kernel : config)
    for (const auto &[name, choices] : tunablesOf(layer, kernel.name)) {
      const bool inherits = &kernel != &config.front() && isShared(name);
      kernel.tunables.emplace(name, inherits ? config.front().tunables.at(name) : choices.front());
    }
  return config;
}

} // namespace moejit::runtime
