#pragma once

#include "runtime/cuda/gpu.h"
#include "runtime/variants/config.h"

namespace moejit::runtime {

/// A layer at one token count on one GPU, with uniform routing and weights that are not in L2.
struct Workload {
  Layer layer;
  Gpu gpu;
  std::int64_t tokens = 1;
  /// Narrows the choices of some tunables, by name.
  std::map<std::string, std::vector<Constant>> allowed = {};

  /// A template's tunables, with the choices that are allowed.
  std::vector<Tunable> tunables(const std::string &name) const;

  /// The expected number of routes that reach this rank, and of experts that get any.
  double routes() const;
  double activeExperts() const;
};

} // namespace moejit::runtime
