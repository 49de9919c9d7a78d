#pragma once

#include "runtime/variants/cost_model.h"

#include <limits>

namespace moejit::tuner {

inline constexpr double kFailed = std::numeric_limits<double>::infinity();

/// Times configs for one workload, in microseconds.
class Timer {
public:
  Timer() = default;
  Timer(const Timer &) = delete;
  Timer &operator=(const Timer &) = delete;
  virtual ~Timer() = default;

  /// A quick time for each. `kFailed` for one that is wrong, cannot run, or is left out for lack of time.
  virtual std::vector<double> measure(std::span<const runtime::Config> configs) = 0;
  virtual bool isOutOfTime() const { return false; }
  /// A new and longer measurement of one that has passed.
  virtual double retime(const runtime::Config &config) = 0;
  /// Whether the two give the same result for every token.
  virtual bool agree(const runtime::Config &config, const runtime::Config &other) = 0;
  /// Says that it differs from a config that is trusted.
  virtual void reject(const runtime::Config & /*config*/) {}
};

struct Outcome {
  runtime::Config config;
  double microseconds = kFailed, incumbentMicroseconds = kFailed;
};

/// Looks for a config that clearly beats `incumbent`, starting from the cost model's favourites and from
/// `hints`. Throws Error if it finds none that it can trust.
Outcome search(const runtime::Workload &workload, Timer &timer, const runtime::Config &incumbent,
               std::span<const runtime::Config> hints = {});

} // namespace moejit::tuner
