#pragma once

#include "runtime/variants/estimator.h"

namespace moejit::runtime {

/// Estimates how long configs take on one workload, in microseconds, from their tunables alone.
class CostModel {
public:
  explicit CostModel(const Workload &workload, const CostConstants &constants = {});

  /// The estimator of the kernel's template, set to its tunables. The next call sets it anew.
  KernelEstimator &estimatorFor(const KernelConfig &kernel);

  /// The kernel and the config must be ones that may run.
  double kernelTime(const KernelConfig &kernel) { return estimatorFor(kernel).estimate().expected(); }
  double layerTime(const Config &config);

private:
  std::unique_ptr<const Problem> problem; ///< The estimators refer to it.
  std::map<std::string, std::unique_ptr<KernelEstimator>> estimators;
};

} // namespace moejit::runtime
