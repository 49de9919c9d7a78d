#include "runtime/variants/workload.h"

#include <algorithm>
#include <cmath>

namespace moejit::runtime {

std::vector<Tunable> Workload::tunables(const std::string &name) const {
  auto all = tunablesOf(layer, name);
  for (auto &tunable : all)
    if (const auto found = allowed.find(tunable.name); found != allowed.end())
      std::erase_if(tunable.choices,
                    [&](const Constant &choice) { return std::ranges::count(found->second, choice) == 0; });
  return all;
}

double Workload::routes() const {
  return static_cast<double>(tokens * layer.topk * layer.experts) /
         static_cast<double>(layer.routedExperts());
}

double Workload::activeExperts() const {
  const double chance =
      std::min(1.0, static_cast<double>(layer.topk) / static_cast<double>(layer.routedExperts()));
  return static_cast<double>(layer.experts) * (1 - std::pow(1 - chance, tokens));
}

} // namespace moejit::runtime
