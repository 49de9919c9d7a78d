#pragma once

#include "runtime/variants/cost_model.h"
#include "runtime/variants/variant.h"

namespace moejit::tuner {

/// The configs that are one step from another.
class Moves {
public:
  explicit Moves(const runtime::Workload &workload) : workload(workload), model(workload) {}

  /// Those that differ in one kernel: by one tunable, or by two where one alone breaks a rule. At most
  /// `count` of them, the cost model's favourites first. A few places go to those that it doubts.
  std::vector<runtime::Config> ofKernel(const runtime::Config &config, size_t index, size_t count);
  /// Those that differ by one step of a shared tunable.
  std::vector<runtime::Config> ofFamily(const runtime::Config &config);
  /// Whether the workload allows its values, and it may run.
  bool admits(const runtime::Config &config);

private:
  const std::vector<Tunable> &tunablesOf(const runtime::KernelConfig &kernel);
  double cost(const runtime::KernelConfig &kernel) { return model.estimatorFor(kernel).cost(); }
  /// Whether a kernel may run, and the cost model expects it to fit.
  bool isSafe(const runtime::KernelConfig &kernel);
  /// The kernel if it is safe. Else the best that differs from it in at most one tunable, which is not
  /// `kept`.
  runtime::KernelConfig repaired(const runtime::KernelConfig &kernel, std::string_view kept);

  runtime::Workload workload;
  runtime::CostModel model;
  std::map<std::string, std::vector<Tunable>> declared;
};

} // namespace moejit::tuner
