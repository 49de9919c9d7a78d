// A fault or a hang ruins a process's CUDA context, so configs run in workers that can be started again.

#pragma once

#include "runtime/cuda/gpu.h"
#include "tuner/session/journal.h"

#include <functional>

namespace moejit::tuner {

/// Runs `work(0)` to `work(count - 1)`, each in a child process, and again for as long as it ends by blaming
/// a config. The caller must not have used CUDA. Throws Error if a worker fails otherwise.
void runWorkers(int count, const std::function<void(int)> &work);

/// None without a GPU. This process does not touch CUDA for it.
std::optional<runtime::Card> probeCard(int ordinal);

/// What a function returns when a child process runs it. This is how the caller of `runWorkers` asks about
/// GPUs.
std::string inChildProcess(const std::function<std::string()> &work);

/// How a child process ended, and what it had written by then.
struct Ending {
  std::string output;
  int status = 0; ///< As from `waitpid`.
};

/// Runs `work` in a child process, with a file to write to.
Ending runChild(const std::function<void(std::FILE *)> &work);

/// While this lives, a crash of its thread is put down to a config: the journal gets the failure, and the
/// worker is started again.
class CrashGuard {
public:
  /// With `seconds`, so is taking longer than that. Only one thread may set such a limit.
  CrashGuard(const Journal &journal, const std::string &config, unsigned seconds = 0);
  CrashGuard(const CrashGuard &) = delete;
  CrashGuard &operator=(const CrashGuard &) = delete;
  ~CrashGuard();

  [[noreturn]] void blame(const std::string &why) const;

private:
  friend void runWorkers(int count, const std::function<void(int)> &work);
  static void onSignal(int number);

  const Journal &journal;
  std::string config, crashLine, hangLine;
  bool timed;
};

} // namespace moejit::tuner
