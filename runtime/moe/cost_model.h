// Estimates how long a config takes, in microseconds, from its tunables alone.

#pragma once

#include "runtime/cuda/gpu.h"
#include "runtime/moe/config.h"

namespace moejit::runtime {

/// A layer at one token count on one GPU, with uniform routing and weights that are not in L2.
struct Workload {
  Layer layer;
  Gpu gpu;
  std::int64_t tokens = 1;

  /// The expected number of routes that reach this rank, and of experts that get any.
  double routes() const;
  double activeExperts() const;
};

class CostModel {
public:
  explicit CostModel(Workload workload) : workload(std::move(workload)) {}

  /// Infinite for most of what cannot fit the GPU.
  double ofProduct(const Product &product);
  /// The launches around the products. Only the variant and the shared tunables matter.
  double ofGlue(const Config &config) const;
  double of(const Config &config);

private:
  double tiles(const Product &product);

  Workload workload;
  std::map<std::int64_t, double> tilesByBlockM;
};

} // namespace moejit::runtime
