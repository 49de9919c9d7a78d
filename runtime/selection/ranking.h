#pragma once

#include "runtime/variants/cost_model.h"
#include "runtime/variants/variant.h"

namespace moejit::runtime {

/// The best config that can run of each family, best first by the cost model, and at most `count` of them.
///
/// A family is a variant with one setting of the shared tunables. If `fixed` is given, only configs of its
/// variant that agree with its tunables count.
std::vector<Config> rankConfigs(const Workload &workload, size_t count, const Config &fixed = {});

/// The same of all families, without asking the compiler, so a few may not be able to run.
std::vector<Config> guessConfigs(const Workload &workload);

/// The completions of `fixed` that the cost model likes best. A few may not be able to run.
std::vector<KernelConfig> rankKernels(const Workload &workload, size_t count, const KernelConfig &fixed);

/// The kernels that the assembler serialises, or spills more than `allowedBytes` of. Only it can tell, so
/// this compiles them.
std::vector<KernelConfig> slowedKernels(const Layer &layer, const Config &config, int allowedBytes = 0);

/// What a call gets without a table: the best with no slowed kernel, if a few tries find one. `fixed` is as
/// above.
Config defaultConfig(const Workload &workload, const Config &fixed = {});

} // namespace moejit::runtime
