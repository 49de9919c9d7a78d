// What the cost model is made of. It only ranks: the templates say what can run.

#pragma once

#include "runtime/layer/layer_constants.h"
#include "runtime/variants/cost_constants.h"
#include "runtime/variants/workload.h"

#include <algorithm>
#include <cmath>

namespace moejit::runtime {

/// A workload in the cost model's units: bytes, cycles and microseconds.
struct Problem {
  static constexpr double kLineBytes = 128;

  Problem(const Workload &workload, const CostConstants &costs);

  /// Whether each step fetches a few bytes of scales for every row of weights.
  bool hasScalesInEachRow() const { return layer.blockRows == 1; }
  /// Whether some rows of weights, of `depth` elements each, start inside a cache line.
  bool rowsStraddleLines(double depth) const { return std::fmod(depth * weightBytes, kLineBytes) != 0; }

  Layer layer;
  LayerConstants constants;
  CostConstants costs;
  double tokens, routes, activeExperts, hidden, intermediate, halves;
  double weightBytes, operandBytes; ///< Of one element.
  double multiprocessors, bytesPerMicrosecond, cyclesPerMicrosecond;
  double flopsPerCycle; ///< Of one SM.
};

struct Estimate {
  /// About half of all doubtful kernels spill, and a spill in a main loop about doubles the time.
  static constexpr double kDoubtFactor = 1.5;

  double microseconds = 0; ///< If it fits.
  /// Whether it may well spill registers, or miss shared memory. Only a compile can tell.
  bool doubtful = false;

  /// What configs are ranked by.
  double expected() const { return doubtful ? kDoubtFactor * microseconds : microseconds; }
};

/// Estimates one kernel for one problem. It holds the kernel's tunables as plain numbers, so that a caller
/// can change them in place, and weigh millions of settings a second.
class KernelEstimator {
public:
  enum class Role : std::uint8_t {
    Minor,    ///< It hardly bears on the other tunables, so it can be chosen after them.
    Major,    ///< It has to be chosen together with the other major ones.
    Registers ///< It is major, and decides what a thread holds in registers.
  };
  struct Input {
    double *value;
    Role role;
  };

  KernelEstimator() = default;
  KernelEstimator(const KernelEstimator &) = delete;
  KernelEstimator &operator=(const KernelEstimator &) = delete;
  virtual ~KernelEstimator() = default;

  /// Where a tunable's value goes, with True as 1. A tunable that the estimator does not know has no effect.
  Input input(std::string_view tunable);
  void set(const KernelConfig &kernel);
  /// What kernels that spill alike have in common. By default, the inputs whose role is `Registers`.
  virtual std::vector<double> registerInputs() const;

  /// A fast filter: false only for settings that the template or the compiler refuses. It may pass others
  /// that they refuse too. tests/runtime/legality_test.cpp holds it to them.
  virtual bool mayRun() const { return true; }
  /// Finite for every setting that may run.
  virtual Estimate estimate() const = 0;
  /// What settings are ranked by: the expected time, or infinity for one that cannot run.
  double cost() const { return mayRun() ? estimate().expected() : std::numeric_limits<double>::infinity(); }

protected:
  void bind(std::string_view tunable, double &value, Role role) { inputs[tunable] = {&value, role}; }

private:
  std::map<std::string_view, Input> inputs;
  double unknown = 0;
};

inline double real(std::int64_t value) { return static_cast<double>(value); }
inline bool divides(double part, double whole) {
  return static_cast<int>(whole) % static_cast<int>(part) == 0;
}

/// The time of two limits that overlap imperfectly: their norm, which tends to the larger as `sharpness`
/// grows.
inline double blend(double a, double b, double sharpness) {
  return std::max(a, b) * std::pow(1 + std::pow(std::min(a, b) / std::max(a, b), sharpness), 1 / sharpness);
}

} // namespace moejit::runtime
