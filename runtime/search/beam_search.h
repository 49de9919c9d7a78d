// The search for a fast config, over any space of them.
//
// A beam of the fastest configs climbs by single steps, and then tries its best steps together. The beam
// narrows as the rounds go by. Finalists are timed again in turns, since the first to win a noisy race is
// often just lucky.

#pragma once

#include "runtime/search/space.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <iterator>
#include <map>

namespace moejit::runtime {

template <typename Config>
struct SearchResult {
  Config config;
  double time = kFailed, incumbentTime = kFailed;
};

template <typename Config>
class BeamSearch {
public:
  BeamSearch(SearchSpace<Config> &space, SearchTimer<Config> &timer) : space(space), timer(timer) {}

  /// The incumbent, unless another config clearly beats it. None if no config can be trusted.
  std::optional<SearchResult<Config>> run() {
    const std::vector<Config> seeds = space.seeds();
    const Config &incumbent = seeds.front();
    measure(seeds, Batch::Seeds);
    if (fastest.empty())
      measure(space.reserveSeeds(), Batch::Seeds);
    const std::optional<Config> baseline = passed(incumbent) ? incumbent : standIn();
    if (!baseline)
      return std::nullopt;

    for (size_t round = 0; round < space.maxRounds() && !timer.isOutOfTime(); ++round) {
      const size_t known = times.size();
      climb(kBeamWidths[std::min(round, kBeamWidths.size() - 1)]);
      if (times.size() == known)
        break;
    }
    std::optional<SearchResult<Config>> result = decide(*baseline);
    if (result && *baseline != incumbent)
      result->incumbentTime = kFailed;
    return result;
  }

private:
  static constexpr std::array<size_t, 4> kBeamWidths{3, 3, 2, 1}; ///< By round. The last width stays.
  static constexpr size_t kMaxGains = 5, kFinalists = 3, kTurns = 5;
  static constexpr double kWithinReach = 1.15; ///< Of the best time, for a config to be worth improving.
  static constexpr double kClearGain = 0.99;

  using Turns = std::array<double, kTurns>;

  bool passed(const Config &config) const { return std::isfinite(times.at(config)); }

  /// Times those that are new.
  void measure(const std::vector<Config> &configs, Batch batch) {
    std::vector<Config> fresh;
    for (const Config &config : configs)
      if (times.emplace(config, kFailed).second)
        fresh.push_back(config);
    const std::vector<double> measured = timer.measure(fresh, batch);
    for (size_t i = 0; i < fresh.size(); ++i)
      if (std::isfinite(measured[i])) {
        times[fresh[i]] = measured[i];
        fastest.emplace(measured[i], fresh[i]);
        passedInOrder.push_back(fresh[i]);
      }
  }

  /// Takes the place of an incumbent that failed. The winner's result is compared with its result, so another
  /// config must vouch for it first.
  std::optional<Config> standIn() {
    for (auto config = passedInOrder.begin(); config != passedInOrder.end(); ++config)
      if (!timer.comparesResults() || std::any_of(config + 1, passedInOrder.end(), [&](const Config &other) {
            return timer.agree(*config, other);
          }))
        return *config;
    return std::nullopt;
  }

  /// The fastest configs that are within reach of the best. `diverse` leaves out the siblings of faster ones.
  std::vector<Config> leaders(size_t count, bool diverse) const {
    std::vector<Config> found;
    for (const auto &[time, config] : fastest) {
      if (found.size() == count || (!found.empty() && time > kWithinReach * fastest.begin()->first))
        break;
      if (!diverse ||
          std::ranges::none_of(found, [&](const Config &other) { return space.areSiblings(config, other); }))
        found.push_back(config);
    }
    return found;
  }

  void climb(size_t width) {
    const std::vector<Config> beam = leaders(width, true);
    std::vector<Config> steps, leaps;
    for (const Config &config : beam)
      std::ranges::move(space.neighbours(config), std::back_inserter(steps));
    measure(steps, Batch::Steps);
    for (const Config &config : beam)
      std::ranges::move(combinedGains(config), std::back_inserter(leaps));
    measure(leaps, Batch::Sums);
  }

  /// Adds the changes that beat `base` to one another, best first, and gives each sum.
  std::vector<Config> combinedGains(const Config &base) {
    std::vector<Config> sums;
    Config sum = base;
    for (const auto &[time, faster] : fastest) {
      if (time >= times.at(base) || sums.size() == kMaxGains)
        break;
      if (const std::optional<Config> next = space.combine(base, sum, faster); next && *next != sum)
        sums.push_back(sum = *next);
    }
    return sums;
  }

  /// Each turn starts with another finalist. One that fails is not timed again.
  std::vector<Turns> timeInTurns(const std::vector<Config> &finalists) {
    std::vector<Turns> turns(finalists.size());
    for (size_t turn = 0; turn < kTurns; ++turn)
      for (size_t place = 0; place < finalists.size(); ++place) {
        const size_t i = (place + turn) % finalists.size();
        turns[i][turn] = turn > 0 && std::isinf(turns[i][turn - 1]) ? kFailed : timer.retime(finalists[i]);
      }
    return turns;
  }

  /// `kFailed` after any failure, since such a config is not trusted.
  static double medianOf(Turns turns) {
    std::ranges::sort(turns);
    return std::isinf(turns.back()) ? kFailed : turns[kTurns / 2];
  }

  /// The baseline stays unless it fails, or a finalist wins every turn and is clearly faster at the median.
  std::optional<SearchResult<Config>> decide(const Config &baseline) {
    std::vector<Config> finalists = leaders(kFinalists, false);
    std::erase(finalists, baseline);
    finalists.insert(finalists.begin(), baseline);
    const std::vector<Turns> turns = timeInTurns(finalists);

    const double baselineTime = medianOf(turns[0]);
    std::multimap<double, size_t> challengers;
    for (size_t i = 1; i < finalists.size(); ++i)
      if (const double time = medianOf(turns[i]);
          time < kClearGain * baselineTime &&
          (std::isinf(baselineTime) || std::ranges::equal(turns[i], turns[0], std::less())))
        challengers.emplace(time, i);
    for (const auto &[time, i] : challengers) {
      if (timer.agree(finalists[i], baseline))
        return {{finalists[i], time, baselineTime}};
      timer.reject(finalists[i]);
    }
    if (std::isinf(baselineTime))
      return std::nullopt;
    return {{baseline, baselineTime, baselineTime}};
  }

  SearchSpace<Config> &space;
  SearchTimer<Config> &timer;
  std::map<Config, double> times; ///< Of all that were tried.
  std::multimap<double, Config> fastest;
  std::vector<Config> passedInOrder;
};

} // namespace moejit::runtime
