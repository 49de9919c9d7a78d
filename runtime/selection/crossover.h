#pragma once

#include "runtime/variants/workload.h"

namespace moejit::runtime {

/// A config, and the token count that it was tuned for.
struct TunedAt {
  std::int64_t tokens;
  Config config;
};

/// The most tokens that the lower of two neighbouring entries should serve.
///
/// A config slows down sharply once experts outgrow its tiles, which can be long before the middle of the
/// gap. So the lower entry serves only until the cost model sees it lose half of its lead. The model errs,
/// and giving way early costs less.
std::int64_t crossover(const Layer &layer, const Gpu &gpu, const TunedAt &lower, const TunedAt &upper);

} // namespace moejit::runtime
