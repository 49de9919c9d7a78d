#include "tuner/search/moves.h"

#include <algorithm>
#include <cmath>

namespace moejit::tuner {
namespace {

using namespace runtime;

/// The choices just below and above a value.
std::vector<Constant> beside(std::vector<Constant> choices, const Constant &value) {
  std::ranges::sort(choices);
  const auto [below, above] = std::ranges::equal_range(choices, value);
  std::vector<Constant> found;
  if (below != choices.begin())
    found.push_back(*std::prev(below));
  if (above != choices.end())
    found.push_back(*above);
  return found;
}

} // namespace

const std::vector<Moves::Tunable> &Moves::tunablesOf(const KernelConfig &kernel) {
  std::vector<Tunable> &tunables = declared[kernel.name];
  if (tunables.empty())
    tunables = workload.tunables(kernel.name);
  return tunables;
}

bool Moves::admits(const Config &config) {
  return std::ranges::all_of(config, [&](const KernelConfig &kernel) {
    return std::isfinite(cost(kernel)) &&
           std::ranges::all_of(tunablesOf(kernel), [&](const Tunable &tunable) {
             return std::ranges::count(tunable.choices, kernel.tunables.at(tunable.name)) > 0;
           });
  });
}

KernelConfig Moves::repaired(const KernelConfig &kernel, std::string_view kept) {
  KernelConfig best = kernel;
  if (std::isfinite(cost(kernel)))
    return best;
  for (const auto &[name, choices] : tunablesOf(kernel)) {
    KernelConfig trial = kernel;
    for (const Constant &choice : choices) {
      trial.tunables[name] = choice;
      if (name != kept && !isShared(name) && cost(trial) < cost(best))
        best = trial;
    }
  }
  return best;
}

std::vector<Config> Moves::ofKernel(const Config &config, size_t index, size_t count) {
  const KernelConfig &own = config[index];
  const bool expertsHaveOneTile =
      workload.routes() <= workload.activeExperts() * static_cast<double>(own("BLOCK_M"));
  std::map<std::pair<double, KernelConfig>, Config> ranked;
  for (const auto &[name, choices] : tunablesOf(own)) {
    if (isShared(name) || (name == "GROUP_M" && expertsHaveOneTile))
      continue;
    for (const Constant &choice : choices) {
      Config moved = config;
      moved[index].tunables[name] = choice;
      moved[index] = repaired(moved[index], name);
      // "As many stages as fit" has many near twins, which would crowd out the rest.
      const bool twin = name == "STAGES" && numberOf(choice) > 4;
      if (moved != config && !twin && admits(moved))
        ranked.emplace(std::pair(cost(moved[index]), moved[index]), moved);
    }
  }
  std::vector<Config> moves;
  for (auto &[key, moved] : ranked)
    if (moves.size() < count)
      moves.push_back(std::move(moved));
  return moves;
}

std::vector<Config> Moves::ofFamily(const Config &config) {
  std::vector<Config> moves;
  for (const auto &[name, choices] : tunablesOf(config.front())) {
    if (!isShared(name))
      continue;
    for (const Constant &choice : beside(choices, config.front().tunables.at(name))) {
      Config moved = config;
      for (KernelConfig &kernel : moved) {
        kernel.tunables[name] = choice;
        kernel = repaired(kernel, name);
      }
      if (admits(moved))
        moves.push_back(std::move(moved));
    }
  }
  return moves;
}

} // namespace moejit::tuner
