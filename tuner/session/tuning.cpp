#include "tuner/session/tuning.h"

#include "runtime/tables/selector.h"
#include "tuner/parallel.h"
#include "tuner/session/rig_meter.h"
#include "tuner/session/workers.h"

#include <fmt/format.h>

namespace moejit::tuner {
namespace {

using namespace runtime;
using Seconds = std::chrono::duration<double>;

void save(const Tuning &tuning, const Result &result) {
  const double before = std::isfinite(result.defaultMicroseconds) ? result.defaultMicroseconds : 0;
  updateTable(tuning.table, tuning.layer,
              {{result.tokens, {result.config, result.microseconds, before, true, currentVersions()}}});
}

void work(const Tuning &tuning, int worker, const Selector &selector, Clock::time_point start) {
  Journal journal(tuning.journal, tuning.identity);
  std::vector<std::int64_t> own;
  for (size_t i = worker; i < tuning.tokens.size(); i += tuning.workers)
    if (const auto done = journal.results().find(tuning.tokens[i]); done != journal.results().end())
      save(tuning, done->second);
    else
      own.push_back(tuning.tokens[i]);
  if (own.empty())
    return;

  const std::unique_ptr<Rig> rig = tuning.makeRig(worker);
  const Clock::time_point resumed = Clock::now();
  for (size_t i = 0; i < own.size(); ++i) {
    const std::int64_t tokens = own[i];
    RigMeter::Limits limits{.threads = std::max(coreCount() / tuning.workers, 1),
                            .hangSeconds = tuning.hangSeconds};
    if (tuning.budgetSeconds) {
      // The rest of a token count's share is for its finalists.
      constexpr double kSearchShare = 0.8;
      const Seconds left = Seconds(*tuning.budgetSeconds) - (Clock::now() - start);
      limits.deadline =
          Clock::now() + std::chrono::duration_cast<Clock::duration>(left * kSearchShare / (own.size() - i));
    }
    const Load load = rig->setTokens(tokens);
    std::vector<Config> hints;
    for (const auto &[other, result] : journal.results())
      if (other <= 4 * tokens && tokens <= 4 * other)
        hints.push_back(parseConfig(tuning.layer, result.config));
    RigMeter meter(*rig, journal, tokens, limits);
    const Outcome outcome = search({tuning.layer, tuning.gpu, tokens}, meter,
                                   selector.choose(selector.pointFor(tokens)).config, hints);
    const Result result{tokens, describe(outcome.config), outcome.microseconds, outcome.incumbentMicroseconds,
                        load};
    journal.addResult(result);
    save(tuning, result);
    fmt::print(stderr, "[{}/{}] {} tokens: {:.1f} -> {:.1f} us; about {:.0f} s left\n", i + 1, own.size(),
               tokens, result.defaultMicroseconds, result.microseconds,
               (Seconds(Clock::now() - resumed) / (i + 1) * (own.size() - i - 1)).count());
  }
}

} // namespace

void tune(const Tuning &tuning) {
  // Both refuse now what would otherwise fail after minutes.
  updateTable(tuning.table, tuning.layer, {});
  const Journal journal(tuning.journal, tuning.identity);

  const Selector selector(tuning.layer, tuning.gpu);
  const Clock::time_point start = Clock::now();
  // Thousands of losers stay out of the user's cache.
  const fs::path scratch = tuning.journal.string() + ".kernels";
  runWorkers(tuning.workers, [&](int worker) {
    setenv("MOEJIT_CACHE_DIR", scratch.c_str(), 1);
    work(tuning, worker, selector, start);
  });
  std::error_code ignored;
  fs::remove_all(scratch, ignored);
}

} // namespace moejit::tuner
