#include "runtime/selection/crossover.h"

#include "runtime/variants/cost_model.h"

namespace moejit::runtime {

std::int64_t crossover(const Layer &layer, const Gpu &gpu, const TunedAt &lower, const TunedAt &upper) {
  constexpr std::int64_t kSteps = 16;
  auto lowerOverUpper = [&](std::int64_t tokens) {
    CostModel model({layer, gpu, tokens});
    return model.layerTime(lower.config) / model.layerTime(upper.config);
  };
  // The lower entry won at its own token count, whatever the model makes of it there.
  const double atFirst = lowerOverUpper(lower.tokens), limit = std::max(atFirst, (atFirst + 1) / 2);
  const std::int64_t step = std::max<std::int64_t>((upper.tokens - lower.tokens) / kSteps, 1);
  std::int64_t last = lower.tokens;
  while (last + step < upper.tokens && lowerOverUpper(last + step) < limit)
    last += step;
  return last;
}

} // namespace moejit::runtime
