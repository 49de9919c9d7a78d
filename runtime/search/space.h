// What the search needs from its caller: a space of configs, and a timer. A config is any ordered value.

#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <span>
#include <vector>

namespace moejit::runtime {

inline constexpr double kFailed = std::numeric_limits<double>::infinity();

template <typename Config>
class SearchSpace {
public:
  SearchSpace() = default;
  SearchSpace(const SearchSpace &) = delete;
  SearchSpace &operator=(const SearchSpace &) = delete;
  virtual ~SearchSpace() = default;

  /// Where to start. The first is the incumbent, so there is at least one.
  virtual std::vector<Config> seeds() = 0;
  /// Where to start if every seed fails.
  virtual std::vector<Config> reserveSeeds() { return {}; }
  /// The configs that are one step from this one.
  virtual std::vector<Config> neighbours(const Config &config) = 0;
  /// `sum`, plus the changes that lead from `base` to `faster` in the tunables where `sum` still equals
  /// `base`. None if those changes do not go together.
  virtual std::optional<Config> combine(const Config &base, const Config &sum, const Config &faster) = 0;
  /// Whether two configs are so alike that the beam should hold only one of them.
  virtual bool areSiblings(const Config & /*config*/, const Config & /*other*/) const { return false; }
  /// The beam stops sooner if it has no step left to try.
  virtual std::size_t maxRounds() const { return std::numeric_limits<std::size_t>::max(); }
};

/// What the configs of a batch are: where the search starts, single steps, or sums of the steps that helped.
enum class Batch : std::uint8_t { Seeds, Steps, Sums };

/// Times configs, in any unit.
template <typename Config>
class SearchTimer {
public:
  SearchTimer() = default;
  SearchTimer(const SearchTimer &) = delete;
  SearchTimer &operator=(const SearchTimer &) = delete;
  virtual ~SearchTimer() = default;

  /// A quick time for each. `kFailed` for one that is wrong, cannot run, or is left out for lack of time.
  /// `batch` lets a timer with a deadline divide its time.
  virtual std::vector<double> measure(std::span<const Config> configs, Batch batch) = 0;
  virtual bool isOutOfTime() const { return false; }
  /// A new and longer measurement of one that has passed, or `kFailed`.
  virtual double retime(const Config &config) = 0;
  /// False if `measure` makes the only check of a config's result, so that `agree` is always true.
  virtual bool comparesResults() const { return true; }
  /// Whether the two give the same result.
  virtual bool agree(const Config &config, const Config &other) = 0;
  /// Says that its result differs from that of a config that is trusted.
  virtual void reject(const Config & /*config*/) {}
};

} // namespace moejit::runtime
