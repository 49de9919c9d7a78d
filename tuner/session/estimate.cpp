#include "tuner/session/estimate.h"

#include "runtime/selection/ranking.h"
#include "runtime/selection/saving.h"
#include "runtime/selection/selector.h"
#include "runtime/support/messages.h"

namespace moejit::tuner {

using namespace runtime;

std::vector<Result> estimate(const Tuning &tuning) {
  std::vector<Result> results;
  std::map<std::int64_t, Tuned> entries;
  const Selector selector(tuning.layer, tuning.gpu, tuning.table);
  for (const std::int64_t tokens : tuning.tokens) {
    const Workload workload{tuning.layer, tuning.gpu, tokens};
    auto estimated = [&](const Config &config) {
      const double time = CostModel(workload).layerTime(config);
      return Tuned{describe(config), time, time, false, currentVersions()};
    };
    const Selector::Point point = selector.pointFor(tokens);
    const Selector::Choice current = point.table >= 0 ? selector.choose(point) : Selector::Choice();
    Tuned entry;
    if (current.tuned && current.tuned->measured) {
      warn(fmt::format("the config for {} tokens was measured, so it stays{}", point.tokens,
                       point.tokens == tokens ? "" : fmt::format(" and serves {}", tokens)));
      entry = entries[point.tokens] = *current.tuned;
    } else if (!current.tuned && current.file == tuning.table && point.tokens == tokens) {
      warn(fmt::format("the entry for {} tokens was not written by jit-tune, so it stays", tokens));
      entry = estimated(current.config);
    } else {
      entry = entries[tokens] = estimated(defaultConfig(workload));
    }
    results.push_back({tokens,
                       entry.config,
                       entry.microseconds,
                       entry.defaultMicroseconds,
                       {workload.activeExperts(), workload.routes()}});
  }
  updateTable(tuning.table, tuning.layer, entries);
  return results;
}

} // namespace moejit::tuner
