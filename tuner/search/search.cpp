// The configs of a MoE layer, as a space for the search. A family is the configs of one variant that agree on
// the tunables that its kernels share.

#include "tuner/search/search.h"

#include "moejit/error.h"
#include "runtime/search/beam_search.h"
#include "runtime/selection/ranking.h"
#include "tuner/search/moves.h"

#include <utility>

namespace moejit::tuner {
namespace {

using namespace runtime;

constexpr size_t kFamilies = 8, kStandIns = 3, kFavourites = 4, kPerArrangement = 2, kMoves = 12;

/// How a kernel arranges its warps. A change pays only with other tiles, so no single step leads there.
constexpr std::array<std::string_view, 3> kArrangement{"SWAP", "WARPGROUPS", "BLOCKS_PER_SM"};

KernelConfig familyOf(const Config &config) {
  KernelConfig family = config.front();
  std::erase_if(family.tunables, [](const auto &entry) { return !isShared(entry.first); });
  return family;
}

KernelConfig familyAndArrangementOf(const Config &config) {
  KernelConfig kernel = config.front();
  std::erase_if(kernel.tunables, [](const auto &entry) {
    return !isShared(entry.first) && std::ranges::count(kArrangement, entry.first) == 0;
  });
  return kernel;
}

class LayerSpace final : public SearchSpace<Config> {
public:
  LayerSpace(const Workload &workload, const Config &incumbent, std::span<const Config> hints)
      : workload(workload), incumbent(incumbent), hints(hints), moves(workload) {}

  std::vector<Config> seeds() override {
    // Each variant's best come too, in case the model misjudges a whole variant.
    const std::vector<Config> families = guessConfigs(workload);
    CostModel model(workload);
    std::vector<Config> seeds;
    for (std::map<std::string, size_t> perVariant; const Config &config : families)
      if (const size_t place = perVariant[config.front().name]++;
          seeds.size() < kFamilies ||
          (place < kStandIns && model.layerTime(config) < 1.5 * model.layerTime(families.front())))
        seeds.push_back(config);
    // A family's favourite may well spill, so the runners-up stand in.
    for (const Config &seed : std::vector(seeds)) {
      std::vector<Config> others(kStandIns, seed);
      for (size_t i = 0; i < seed.size(); ++i)
        for (size_t rank = 0; const KernelConfig &kernel :
                              rankKernels(workload, kStandIns, {seed[i].name, familyOf(seed).tunables}))
          others[rank++][i] = kernel;
      std::ranges::move(others, std::back_inserter(seeds));
    }
    // Where time is short, only the first are measured.
    std::ranges::copy_if(hints, std::inserter(seeds, seeds.begin()),
                         [&](const Config &hint) { return moves.admits(hint); });
    seeds.insert(seeds.begin(), incumbent);
    return seeds;
  }

  std::vector<Config> neighbours(const Config &config) override {
    std::vector<Config> steps;
    for (size_t i = 0; i < config.size(); ++i)
      std::ranges::move(moves.ofKernel(config, i, kMoves), std::back_inserter(steps));
    std::ranges::move(moves.ofFamily(config), std::back_inserter(steps));
    for (size_t i = 0; i < config.size(); ++i)
      for (const KernelConfig &favourite : favouritesOf({config[i].name, familyOf(config).tunables}))
        steps.emplace_back(config)[i] = favourite;
    return steps;
  }

  std::optional<Config> combine(const Config &base, const Config &sum, const Config &faster) override {
    if (familyOf(faster) != familyOf(base))
      return std::nullopt;
    Config combined = sum;
    for (size_t i = 0; i < base.size(); ++i)
      for (auto &[name, value] : combined[i].tunables)
        if (value == base[i].tunables.at(name))
          value = faster[i].tunables.at(name);
    return moves.admits(combined) ? std::optional(combined) : std::nullopt;
  }

  bool areSiblings(const Config &config, const Config &other) const override {
    return familyAndArrangementOf(config) == familyAndArrangementOf(other);
  }

  /// A step can leap to the cost model's favourites, so a few rounds reach far.
  size_t maxRounds() const override { return 5; }

private:
  /// The cost model's, overall and for each arrangement.
  const std::vector<KernelConfig> &favouritesOf(const KernelConfig &family) {
    std::vector<KernelConfig> &found = favourites[family];
    if (!found.empty())
      return found;
    found = rankKernels(workload, kFavourites, family);
    std::vector<KernelConfig> arrangements{family};
    for (const auto &[name, choices] : workload.tunables(family.name))
      if (std::ranges::count(kArrangement, name) > 0)
        for (const KernelConfig &partial : std::exchange(arrangements, {}))
          for (const Constant &choice : choices)
            arrangements.emplace_back(partial).tunables[name] = choice;
    for (const KernelConfig &arrangement : arrangements)
      std::ranges::move(rankKernels(workload, kPerArrangement, arrangement), std::back_inserter(found));
    return found;
  }

  const Workload &workload;
  const Config &incumbent;
  std::span<const Config> hints;
  Moves moves;
  std::map<KernelConfig, std::vector<KernelConfig>> favourites;
};

} // namespace

Outcome search(const Workload &workload, Timer &timer, const Config &incumbent,
               std::span<const Config> hints) {
  LayerSpace space(workload, incumbent, hints);
  const std::optional<SearchResult<Config>> result = BeamSearch<Config>(space, timer).run();
  if (!result)
    throw Error("no two of the configs that were tried passed and agreed");
  return {result->config, result->time, result->incumbentTime};
}

} // namespace moejit::tuner
