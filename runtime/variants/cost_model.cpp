#include "runtime/variants/cost_model.h"

#include "runtime/variants/variant.h"

namespace moejit::runtime {

CostModel::CostModel(const Workload &workload, const CostConstants &constants)
    : problem(std::make_unique<const Problem>(workload, constants)) {}

KernelEstimator &CostModel::estimatorFor(const KernelConfig &kernel) {
  std::unique_ptr<KernelEstimator> &estimator = estimators[kernel.name];
  if (!estimator)
    estimator = variantOf(kernel.name).estimator(*problem, kernel.name);
  estimator->set(kernel);
  return *estimator;
}

double CostModel::layerTime(const Config &config) {
  double total = variantOf(config.front().name).helperLaunchTime(*problem, config);
  for (const KernelConfig &kernel : config)
    total += kernelTime(kernel);
  return total;
}

} // namespace moejit::runtime
