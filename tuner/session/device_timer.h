#pragma once

#include "tuner/search/search.h"
#include "tuner/session/journal.h"

#include <chrono>

namespace moejit::tuner {

using Clock = std::chrono::steady_clock;

/// Measures on a device what the journal lacks, while other threads compile what comes next. It belongs in a
/// worker.
class DeviceTimer final : public Timer {
public:
  struct Limits {
    int threads = 1;
    unsigned hangSeconds = 30;
    runtime::fs::path lockFile; ///< Locked by whichever of its workers is using the device.
    Clock::time_point deadline =
        Clock::time_point::max(); ///< After it, no more is measured than a few that work.
  };

  DeviceTimer(Device &device, Journal &journal, std::int64_t tokens, Limits limits)
      : device(device), journal(journal), tokens(tokens), limits(std::move(limits)) {}

  std::vector<double> measure(std::span<const runtime::Config> configs, Batch batch) override;
  bool isOutOfTime() const override;
  double retime(const runtime::Config &config) override;
  bool agree(const runtime::Config &config, const runtime::Config &other) override;
  void reject(const runtime::Config &config) override;

private:
  Clock::time_point deadlineFor(Batch batch) const;
  bool isPast(Clock::time_point deadline) const;
  double measureCompiled(const runtime::Config &config);
  template <typename Action>
  auto guarded(const runtime::Config &config, Action action);

  Device &device;
  Journal &journal;
  std::int64_t tokens;
  Limits limits;
  double best = kFailed;
  int passed = 0;
};

} // namespace moejit::tuner
