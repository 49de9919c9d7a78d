#include "tuner/search/moves.h"

#include <algorithm>
#include <set>

namespace moejit::tuner {
namespace {

using namespace runtime;

/// About half of the doubtful kernels assemble cleanly, so they get one in so many of a kernel's moves.
constexpr size_t kMovesPerDoubtful = 6;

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

const std::vector<Tunable> &Moves::tunablesOf(const KernelConfig &kernel) {
  std::vector<Tunable> &tunables = declared[kernel.name];
  if (tunables.empty())
    tunables = workload.tunables(kernel.name);
  return tunables;
}

bool Moves::isSafe(const KernelConfig &kernel) {
  const KernelEstimator &estimator = model.estimatorFor(kernel);
  return estimator.mayRun() && !estimator.estimate().doubtful;
}

bool Moves::admits(const Config &config) {
  return std::ranges::all_of(config, [&](const KernelConfig &kernel) {
    return model.estimatorFor(kernel).mayRun() &&
           std::ranges::all_of(tunablesOf(kernel), [&](const Tunable &tunable) {
             return std::ranges::count(tunable.choices, kernel.tunables.at(tunable.name)) > 0;
           });
  });
}

KernelConfig Moves::repaired(const KernelConfig &kernel, std::string_view kept) {
  KernelConfig best = kernel;
  if (isSafe(kernel))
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
  std::set<std::pair<double, KernelConfig>> safe, doubtful;
  for (const auto &[name, choices] : tunablesOf(own)) {
    if (isShared(name) || (name == "GROUP_M" && expertsHaveOneTile))
      continue;
    for (const Constant &choice : choices) {
      // "As many stages as fit" has many near twins, which would crowd out the rest.
      if (name == "STAGES" && integerOf(choice) > 4)
        continue;
      KernelConfig changed = own;
      changed.tunables[name] = choice;
      for (const KernelConfig &moved : {changed, repaired(changed, name)})
        if (moved != own && admits({moved}))
          (isSafe(moved) ? safe : doubtful).emplace(cost(moved), moved);
    }
  }
  std::vector<Config> longShots, moves;
  for (const auto &[estimate, moved] : doubtful)
    if (longShots.size() < count / kMovesPerDoubtful && whyInvalid(workload.layer, moved).empty())
      longShots.emplace_back(config)[index] = moved;
  for (const auto &[estimate, moved] : safe)
    if (moves.size() + longShots.size() < count)
      moves.emplace_back(config)[index] = moved;
  std::ranges::move(longShots, std::back_inserter(moves));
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
