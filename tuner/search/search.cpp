// A beam of the fastest families climbs by single steps, and then tries its best steps together. The beam
// narrows each round. Finalists are timed again in turns, since the first to win a noisy race is often just
// lucky.

#include "tuner/search/search.h"

#include "moejit/error.h"
#include "runtime/selection/ranking.h"
#include "tuner/search/moves.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

namespace moejit::tuner {
namespace {

using namespace runtime;

constexpr size_t kFamilies = 8, kStandIns = 3, kFavourites = 4, kPerArrangement = 2, kMoves = 12,
                 kFinalists = 3, kTurns = 5;
constexpr std::array<size_t, 5> kBeamWidths{3, 3, 2, 1, 1};
constexpr double kWithinReach = 1.15; ///< Of the best time, for a family to be worth improving.
constexpr double kClearGain = 0.99;

KernelConfig familyOf(const Config &config) {
  KernelConfig family = config.front();
  std::erase_if(family.tunables, [](const auto &entry) { return !isShared(entry.first); });
  return family;
}

/// How a kernel arranges its warps. A change pays only with other tiles, so no single step leads there.
constexpr std::array<std::string_view, 3> kArrangement{"SWAP", "WARPGROUPS", "BLOCKS_PER_SM"};

/// What the members of a beam must not all share.
KernelConfig lineOf(const Config &config) {
  KernelConfig line = config.front();
  std::erase_if(line.tunables, [](const auto &entry) {
    return !isShared(entry.first) && std::ranges::count(kArrangement, entry.first) == 0;
  });
  return line;
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

class Search {
public:
  Search(const Workload &workload, Timer &timer) : workload(workload), timer(timer), moves(workload) {}

  void start(const Config &incumbent, std::span<const Config> hints) {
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
    seeds.insert(seeds.begin(), incumbent);
    std::ranges::copy_if(hints, std::back_inserter(seeds),
                         [&](const Config &hint) { return moves.admits(hint); });
    measure(seeds);
    holder = std::isfinite(times.at(incumbent)) ? incumbent : standInAmong(seeds);
  }

  void climb(size_t width) {
    const std::vector<Config> beam = leaders(width, true);
    std::vector<Config> steps;
    for (const Config &config : beam) {
      for (size_t i = 0; i < config.size(); ++i) {
        std::ranges::move(moves.ofKernel(config, i, kMoves), std::back_inserter(steps));
        for (const KernelConfig &favourite : favouritesOf({config[i].name, familyOf(config).tunables}))
          steps.emplace_back(config)[i] = favourite;
      }
      std::ranges::move(moves.ofFamily(config), std::back_inserter(steps));
    }
    measure(steps);
    std::vector<Config> leaps;
    for (const Config &config : beam)
      combineGains(config, leaps);
    measure(leaps);
  }

  Outcome decide(const Config &incumbent) {
    std::vector<Config> finalists = leaders(kFinalists, false);
    const bool incumbentRuns = holder == incumbent;
    std::erase(finalists, holder);
    finalists.insert(finalists.begin(), holder);
    std::vector<std::vector<double>> turns(finalists.size(), std::vector<double>(kTurns));
    for (size_t turn = 0; turn < kTurns; ++turn)
      for (size_t place = 0; place < finalists.size(); ++place) {
        const size_t i = (place + turn) % finalists.size();
        turns[i][turn] = timer.retime(finalists[i]);
      }

    const double held = median(turns[0]);
    std::multimap<double, size_t> challengers;
    for (size_t i = 1; i < finalists.size(); ++i)
      if (median(turns[i]) < kClearGain * held && std::ranges::equal(turns[i], turns[0], std::less()))
        challengers.emplace(median(turns[i]), i);
    for (const auto &[time, i] : challengers) {
      if (timer.agree(finalists[i], holder))
        return {finalists[i], time, incumbentRuns ? held : kFailed};
      timer.reject(finalists[i]);
    }
    return {holder, held, incumbentRuns ? held : kFailed};
  }

private:
  /// The winner is compared with this on all tokens, so another config must vouch for it first.
  Config standInAmong(std::vector<Config> seeds) {
    std::set<Config> seen;
    std::erase_if(
        seeds, [&](const Config &seed) { return std::isinf(times.at(seed)) || !seen.insert(seed).second; });
    for (auto seed = seeds.begin(); seed != seeds.end(); ++seed)
      if (std::any_of(seed + 1, seeds.end(), [&](const Config &other) { return timer.agree(*seed, other); }))
        return *seed;
    throw Error("no two of the configs that were tried passed and agreed");
  }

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

  void measure(const std::vector<Config> &configs) {
    std::vector<Config> fresh;
    for (const Config &config : configs)
      if (times.emplace(config, kFailed).second)
        fresh.push_back(config);
    const std::vector<double> measured = timer.measure(fresh);
    for (size_t i = 0; i < fresh.size(); ++i) {
      times[fresh[i]] = measured[i];
      if (std::isfinite(measured[i]))
        fastest.emplace(measured[i], fresh[i]);
    }
  }

  std::vector<Config> leaders(size_t count, bool onePerLine) const {
    std::vector<Config> found;
    std::set<KernelConfig> lines;
    for (const auto &[time, config] : fastest)
      if (found.size() < count && time < kWithinReach * fastest.begin()->first &&
          (lines.insert(lineOf(config)).second || !onePerLine))
        found.push_back(config);
    return found;
  }

  /// Adds the changes that beat `base` to one another, best first, and offers each sum.
  void combineGains(const Config &base, std::vector<Config> &leaps) {
    constexpr size_t kMostGains = 5;
    Config sum = base;
    size_t gains = 0;
    for (const auto &[time, config] : fastest) {
      if (time >= times.at(base) || gains == kMostGains)
        return;
      if (familyOf(config) != familyOf(base))
        continue;
      Config trial = sum;
      for (size_t i = 0; i < base.size(); ++i)
        for (auto &[name, value] : trial[i].tunables)
          if (value == base[i].tunables.at(name))
            value = config[i].tunables.at(name);
      if (trial != sum && moves.admits(trial)) {
        leaps.push_back(sum = trial);
        ++gains;
      }
    }
  }

  const Workload &workload;
  Timer &timer;
  Moves moves;
  Config holder; ///< The incumbent, or its stand-in if it fails.
  std::map<KernelConfig, std::vector<KernelConfig>> favourites;
  std::map<Config, double> times;
  std::multimap<double, Config> fastest;
};

} // namespace

Outcome search(const Workload &workload, Timer &timer, const Config &incumbent,
               std::span<const Config> hints) {
  Search state(workload, timer);
  state.start(incumbent, hints);
  for (const size_t width : kBeamWidths)
    if (!timer.isOutOfTime())
      state.climb(width);
  return state.decide(incumbent);
}

} // namespace moejit::tuner
