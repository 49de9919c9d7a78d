#include "tuner/session/device_timer.h"

#include "runtime/support/parallel.h"
#include "tuner/session/workers.h"

#include <sys/resource.h>

namespace moejit::tuner {
namespace {

using runtime::Config;
using runtime::describe;

constexpr int kCompilingNiceness = 10;
constexpr int kLeastMeasured = 4;
constexpr int kQuickReplays = 3, kLongReplays = 5;
constexpr double kHopeless = 1.1; ///< Times the best, for a config to get just one replay.

} // namespace

template <typename Action>
auto DeviceTimer::guarded(const Config &config, Action action) {
  const runtime::FileLock lock(limits.lockFile);
  const CrashGuard crashGuard(journal, describe(config), limits.hangSeconds);
  try {
    return action();
  } catch (const Rejected &) {
    throw;
  } catch (const std::exception &error) {
    crashGuard.blame(error.what());
  }
}

double DeviceTimer::measureCompiled(const Config &config) {
  return guarded(config, [&] {
    device.check(config);
    const double first = device.microseconds(config, 1);
    return first > kHopeless * best ? first : device.microseconds(config, kQuickReplays);
  });
}

// On a short budget, the seeds must leave time to improve on them. Sums are few, and mostly compiled already.
Clock::time_point DeviceTimer::deadlineFor(Batch batch) const {
  const Clock::time_point now = Clock::now();
  return batch == Batch::Seeds   ? now + (limits.deadline - now) / 3
         : batch == Batch::Steps ? limits.deadline
                                 : Clock::time_point::max();
}

std::vector<double> DeviceTimer::measure(std::span<const Config> configs, Batch batch) {
  const Clock::time_point batchDeadline = deadlineFor(batch);
  std::vector<double> times(configs.size(), kFailed);
  std::vector<size_t> missing;
  for (size_t i = 0; i < configs.size(); ++i)
    if (const auto known = journal.timeOf(tokens, describe(configs[i])))
      best = std::min(best, times[i] = *known);
    else
      missing.push_back(i);
  if (isPast(batchDeadline))
    return times;

  std::atomic<bool> late = false;
  runtime::ParallelJobs compiling(missing.size(), limits.threads, [&](size_t job) {
    if (late)
      return;
    const CrashGuard crashGuard(journal, describe(configs[missing[job]]));
    // The thread that holds the GPU goes first. On Linux, 0 means only this thread.
    setpriority(PRIO_PROCESS, 0, kCompilingNiceness);
    device.compile(configs[missing[job]]);
  });
  for (size_t job = 0; job < missing.size(); ++job) {
    const Config &config = configs[missing[job]];
    late = isPast(batchDeadline);
    try {
      {
        // Jobs start in order, so this one is running.
        const CrashGuard crashGuard(journal, describe(config), limits.hangSeconds);
        compiling.await(job);
      }
      if (late)
        continue;
      const double time = times[missing[job]] = measureCompiled(config);
      best = std::min(best, time);
      ++passed;
      journal.addTime(tokens, describe(config), time);
    } catch (const Rejected &rejection) {
      journal.addFailure(describe(config), rejection.what());
    }
  }
  return times;
}

bool DeviceTimer::isPast(Clock::time_point deadline) const {
  return passed >= kLeastMeasured && Clock::now() > deadline;
}

bool DeviceTimer::isOutOfTime() const { return isPast(limits.deadline); }

double DeviceTimer::retime(const Config &config) {
  return guarded(config, [&] { return device.microseconds(config, kLongReplays); });
}

bool DeviceTimer::agree(const Config &config, const Config &other) {
  return guarded(config, [&] { return device.agree(config, other); });
}

void DeviceTimer::reject(const Config &config) {
  journal.addFailure(describe(config), "wrong result: it differs from the incumbent's");
}

} // namespace moejit::tuner
