#pragma once

#include "runtime/moe/cost_model.h"

namespace moejit::tuner {

/// The configs that are one step from another.
class Moves {
public:
  explicit Moves(const runtime::Workload &workload) : workload(workload), model(workload) {}

  /// Those that differ in one product: by one tunable, or by two where one alone breaks a rule. At most
  /// `count` of them, the cost model's favourites first.
  std::vector<runtime::Config> ofProduct(const runtime::Config &config, size_t index, size_t count);
  /// Those that differ by one step of a shared tunable.
  std::vector<runtime::Config> ofFamily(const runtime::Config &config);
  /// Whether the workload allows its values, and the cost model expects it to fit.
  bool admits(const runtime::Config &config);

private:
  using Tunable = compiler::Declarations::Tunable;

  const std::vector<Tunable> &tunablesOf(const runtime::Product &product);
  double cost(const runtime::Product &product) { return model.ofProduct(runtime::Tiling(product)); }
  runtime::Product repaired(const runtime::Product &product, std::string_view kept);

  runtime::Workload workload;
  runtime::CostModel model;
  std::map<std::string, std::vector<Tunable>> declared;
};

} // namespace moejit::tuner
