#include "tuner/session/tuning.h"

#include "runtime/selection/saving.h"
#include "runtime/selection/selector.h"
#include "runtime/support/messages.h"
#include "runtime/support/parallel.h"
#include "runtime/support/tensors.h"
#include "tuner/session/device_timer.h"
#include "tuner/session/workers.h"

#include <set>
#include <sys/stat.h>

namespace moejit::tuner {
namespace {

using namespace runtime;
using Seconds = std::chrono::duration<double>;

constexpr std::chrono::seconds kNoWait{0};

void save(const Tuning &tuning, const Journal &journal, const Result &result) {
  const double before = std::isfinite(result.defaultMicroseconds) ? result.defaultMicroseconds : 0;
  updateTable(tuning.table, tuning.layer,
              {{result.tokens, {result.config, result.microseconds, before, true, journal.versions()}}});
}

Result tuneOne(const Tuning &tuning, Device &device, std::int64_t tokens, const Config &incumbent,
               const DeviceTimer::Limits &limits) {
  Journal journal(tuning.journal, tuning.identity);
  std::vector<Config> hints;
  for (const auto &[other, result] : journal.results())
    if (other <= 4 * tokens && tokens <= 4 * other)
      hints.push_back(parseConfig(tuning.layer, result.config));
  const Load load = (FileLock(limits.lockFile), device.setTokens(tokens));
  DeviceTimer timer(device, journal, tokens, limits);
  const Outcome outcome = search({tuning.layer, tuning.gpu, tokens}, timer, incumbent, hints);
  const Result result{tokens, describe(outcome.config), outcome.microseconds, outcome.incumbentMicroseconds,
                      load};
  journal.addResult(result);
  save(tuning, journal, result);
  return result;
}

/// A worker takes the next token count that is not done and that no other holds, the largest first.
void work(const Tuning &tuning, int deviceIndex, const fs::path &scratch, const Selector &selector,
          Clock::time_point start) {
  DeviceTimer::Limits limits{.threads = std::max(coreCount() / tuning.devices, 1),
                             .hangSeconds = tuning.hangSeconds,
                             .lockFile = scratch / fmt::format("device-{}", deviceIndex)};
  auto undone = [&] {
    const Journal journal(tuning.journal, tuning.identity);
    std::set<std::int64_t> counts(tuning.tokens.begin(), tuning.tokens.end());
    std::erase_if(counts, [&](std::int64_t tokens) { return journal.results().contains(tokens); });
    return counts;
  };
  const size_t atStart = undone().size();
  std::unique_ptr<Device> device;
  for (auto tokens = tuning.tokens.rbegin(); tokens != tuning.tokens.rend(); ++tokens) {
    const FileLock claim(scratch / fmt::format("tokens-{}", *tokens), kNoWait);
    if (!claim || !undone().contains(*tokens))
      continue;
    if (!device)
      device = (FileLock(limits.lockFile), tuning.makeDevice(deviceIndex));
    const Config incumbent = selector.choose(selector.pointFor(*tokens)).config;
    if (tuning.budgetSeconds) {
      // Larger token counts have larger kernels to compile, so shares fall off. A little is kept for the
      // finalists.
      const std::int64_t rounds =
          cdiv(tuning.tokens.rend() - tokens, std::int64_t{tuning.devices} * tuning.workersPerDevice);
      const Seconds left = Seconds(*tuning.budgetSeconds) - (Clock::now() - start);
      limits.deadline =
          Clock::now() + std::chrono::duration_cast<Clock::duration>(left * 1.75 / (rounds + 1));
    }
    const Result result = tuneOne(tuning, *device, *tokens, incumbent, limits);
    const size_t left = undone().size();
    const double before = result.defaultMicroseconds;
    fmt::print(stderr, "[{}/{}] {} tokens: {} -> {:.1f} us; about {:.0f} s left\n",
               tuning.tokens.size() - left, tuning.tokens.size(), *tokens,
               std::isfinite(before) ? fmt::format("{:.1f}", before) : "unfit", result.microseconds,
               (Seconds(Clock::now() - start) * left / (atStart - left)).count());
  }
}

} // namespace

void tune(const Tuning &tuning) {
  // Both refuse now what would otherwise fail after minutes.
  updateTable(tuning.table, tuning.layer, {});
  const Journal journal(tuning.journal, tuning.identity);

  // Thousands of losers stay out of the user's cache.
  const fs::path scratch = tuning.journal.string() + ".kernels";
  if (mkdir(scratch.c_str(), 0700) != 0 && errno != EEXIST)
    refuse("cannot make {}: {}", scratch.string(), std::strerror(errno));
  const FileLock alone(scratch, kNoWait);
  if (!alone)
    refuse("another jit-tune is running with the journal {}", tuning.journal.string());

  const Selector selector(tuning.layer, tuning.gpu, tuning.table);
  for (const auto &[tokens, result] : journal.results())
    if (std::ranges::binary_search(tuning.tokens, tokens))
      save(tuning, journal, result);
  const Clock::time_point start = Clock::now();
  runWorkers(tuning.devices * tuning.workersPerDevice, [&](int worker) {
    setenv("MOEJIT_CACHE_DIR", scratch.c_str(), 1);
    work(tuning, worker % tuning.devices, scratch, selector, start);
  });
  std::error_code ignored;
  fs::remove_all(scratch, ignored);
}

} // namespace moejit::tuner
