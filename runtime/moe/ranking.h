#pragma once

#include "runtime/moe/cost_model.h"

namespace moejit::runtime {

/// The best config of each family, best first by the cost model: at most `count` of them, and at least one.
/// A family is a variant with one setting of the shared tunables. Within it, each product is chosen alone.
std::vector<Config> rankConfigs(const Workload &workload, size_t count);

/// The product that the cost model likes best among those that agree with `fixed` and can run. None if none
/// can.
std::optional<Product> bestProduct(const Workload &workload, const Product &fixed);

} // namespace moejit::runtime
